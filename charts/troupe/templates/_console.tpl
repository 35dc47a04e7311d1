{{/* Is not empty if the console runs, whether to serve the page, AWX's launch API or both. */}}
{{- define "troupe.hasConsole" -}}
{{- if and .Values.operator.enabled (or (.Values.console).enabled ((.Values.console).api).enabled) }}true{{ end }}
{{- end }}

{{/* Is not empty if the console serves the page. With the API on, the page is left out unless it has a provider. */}}
{{- define "troupe.hasPage" -}}
{{- $values := .Values.console | default dict }}
{{- if and .Values.operator.enabled $values.enabled (or ($values.oidc).issuer (not ($values.api).enabled)) }}true{{ end }}
{{- end }}
