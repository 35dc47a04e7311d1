{{- if .Values.networkPolicy.enabled }}
{{- $name := include "troupe.name" . }}
{{- $operator := dict "matchLabels" (include "troupe.selector" (list . "operator") | fromYaml) }}
{{- $rtes := include "troupe.selector" (list . "rte") | fromYaml }}
{{- $scrapers := .Values.networkPolicy.metricsFrom | default list }}
{{- $extra := .Values.networkPolicy.extraIngress | default dict }}
{{- /* Istio's ambient mode and Linkerd deliver a peer's traffic to these ports, whatever port it was for. */}}
{{- $tunnels := "{port: 15008, protocol: TCP}, {port: 4143, protocol: TCP}" }}
{{- /* In ambient mode, the kubelet's probes come from this address. */}}
{{- $probes := "{ports: [{port: 8000, protocol: TCP}], from: [{ipBlock: {cidr: 169.254.7.127/32}}]}" }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "troupe.metadata" (list (print $name "-rte") . "rte") }}
spec:
  podSelector: {matchLabels: {{ toJson $rtes }}}
  policyTypes: [Ingress]
  ingress:
    - {ports: [{port: 8000, protocol: TCP}, {{ $tunnels }}], from: {{ prepend $scrapers (dict "podSelector" $operator) | toJson }}}
    - ports: [{port: 8443, protocol: TCP}]
      {{- if .Values.operator.enabled }}
      from: [{podSelector: {{ toJson $operator }}}]
      {{- end }}
    - {{ $probes }}
    {{- include "troupe.extraIngress" $extra.rte | nindent 4 }}
{{- range rest (include "troupe.places" . | fromJsonArray) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "troupe.metadata" (list (print . "/" $name "-rte") $ "rte") }}
spec:
  podSelector: {matchLabels: {{ toJson $rtes }}}
  policyTypes: [Ingress]
  ingress:
    {{- with $scrapers }}
    - {ports: [{port: 8000, protocol: TCP}, {{ $tunnels }}], from: {{ toJson . }}}
    {{- end }}
    - {{ $probes }}
    {{- include "troupe.extraIngress" $extra.rte | nindent 4 }}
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
    - ports: [{port: 8001, protocol: TCP}, {port: 8443, protocol: TCP}]
    {{- if (.Values.webhooks).enabled }}
    - ports: [{port: 8002, protocol: TCP}]
    {{- end }}
    {{- with $scrapers }}
    - {ports: [{port: 8000, protocol: TCP}, {{ $tunnels }}], from: {{ toJson . }}}
    {{- end }}
    {{- if include "troupe.hasConsole" . }}
    - {ports: [{{ $tunnels }}], from: [{podSelector: {matchLabels: {{ include "troupe.selector" (list . "console") | fromYaml | toJson }}}}]}
    {{- end }}
    {{- if include "troupe.hasListener" . }}
    - ports: [{{ $tunnels }}]
      from:
        - podSelector: {matchLabels: {{ merge (dict "troupe.run/mode" "outbound") $rtes | toJson }}}
          namespaceSelector: {matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: {{ include "troupe.places" . }}}]}
    {{- end }}
    - {{ $probes }}
    {{- include "troupe.extraIngress" $extra.operator | nindent 4 }}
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
    - ports: [{port: 5432, protocol: TCP}, {{ $tunnels }}]
      from:
        - podSelector: {{ toJson $operator }}
        - podSelector: {matchLabels: {{ merge (dict "troupe.run/mode" "database") $rtes | toJson }}}
    {{- include "troupe.extraIngress" $extra.postgresql | nindent 4 }}
{{- end }}
{{- end }}
