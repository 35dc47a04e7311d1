{{/* Is not empty if the console runs, whether to serve the page, AWX's launch API or both. */}}
{{- define "troupe.hasConsole" -}}
{{- if and .Values.operator.enabled (or (.Values.console).enabled ((.Values.console).api).enabled) }}true{{ end }}
{{- end }}
