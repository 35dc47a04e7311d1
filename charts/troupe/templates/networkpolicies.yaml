{{- if .Values.networkPolicy.enabled }}
{{- $name := include "troupe.name" . }}
{{- $operator := dict "matchLabels" (include "troupe.selector" (list . "operator") | fromYaml) }}
{{- $rtes := include "troupe.selector" (list . "rte") | fromYaml }}
{{- $scrapers := .Values.networkPolicy.metricsFrom }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "troupe.metadata" (list (print $name "-rte") . "rte") }}
spec:
  podSelector: {matchLabels: {{ toJson $rtes }}}
  policyTypes: [Ingress]
  ingress:
    - {ports: [{port: 8000}], from: {{ prepend $scrapers (dict "podSelector" $operator) | toJson }}}
    - ports: [{port: 8443}]
      {{- if .Values.operator.enabled }}
      from: [{podSelector: {{ toJson $operator }}}]
      {{- end }}
{{- if .Values.operator.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "troupe.metadata" (list (print $name "-operator") . "operator") }}
spec:
  podSelector: {{ toJson $operator }}
  policyTypes: [Ingress]
  ingress:
    # No selector can name the API server or RTEs in other zones. Both ports demand a credential.
    - ports: [{port: 8001}, {port: 8443}]
    {{- with $scrapers }}
    - {ports: [{port: 8000}], from: {{ toJson . }}}
    {{- end }}
{{- end }}
{{- if include "troupe.hasPostgres" . }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "troupe.metadata" (list (print $name "-postgresql") . "postgresql") }}
spec:
  podSelector:
    matchLabels: {{- include "troupe.selector" (list . "postgresql") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 5432}]
      from:
        - podSelector: {{ toJson $operator }}
        - podSelector: {matchLabels: {{ merge (dict "troupe.run/mode" "database") $rtes | toJson }}}
{{- end }}
{{- end }}
