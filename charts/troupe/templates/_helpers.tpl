{{- define "troupe.name" -}}
{{- ternary .Release.Name (printf "%s-troupe" .Release.Name) (contains "troupe" .Release.Name) | trunc 28 | trimSuffix "-" -}}
{{- end }}

{{/* These two take (list $ COMPONENT) or (list $ "rte" POOL). */}}
{{- define "troupe.selector" -}}
app.kubernetes.io/name: troupe
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ index . 1 }}
{{- if eq (len .) 3 }}
troupe.run/runner: {{ last . | quote }}
{{- end }}
{{- end }}

{{- define "troupe.labels" -}}
{{ include "troupe.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* Takes (list NAME $ COMPONENT [POOL]). NAME may be NAMESPACE/NAME. */}}
{{- define "troupe.metadata" -}}
metadata:
  name: {{ first . | base | quote }}
  namespace: {{ ternary (first . | dir) (index . 1).Release.Namespace (contains "/" (first .)) | quote }}
  labels: {{- include "troupe.labels" (rest .) | nindent 4 }}
{{- end }}

{{- define "troupe.image" -}}
image: {{ .reference | default (printf "%s:%s" .repository (toString .tag)) | quote }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}

{{/* Takes (list $ VALUES COMPONENT [POOL]). */}}
{{- define "troupe.podMetadata" -}}
{{- $values := index . 1 -}}
metadata:
  labels: {{- merge (include "troupe.labels" (prepend (slice . 2) (first .)) | fromYaml) ($values.podLabels | default dict) | toYaml | nindent 4 }}
  {{- with $values.podAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* Takes (list $ VALUES). */}}
{{- define "troupe.podSpec" -}}
{{- $values := last . -}}
enableServiceLinks: false
securityContext: {{ mergeOverwrite (dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault")) ($values.podSecurityContext | default dict) | toJson }}
{{- with (first .).Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- range $key := list "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" }}
{{- with get $values $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "troupe.restricted" -}}
securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
{{- end }}

{{/* The probes use HTTP, because a playbook could read the container's settings from an exec probe's process. */}}
{{- define "troupe.probes" -}}
startupProbe: {httpGet: {path: /live, port: http}, periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 180}
readinessProbe: {httpGet: {path: /ready, port: http}, periodSeconds: 2, timeoutSeconds: 5}
livenessProbe: {httpGet: {path: /live, port: http}, periodSeconds: 20, timeoutSeconds: 10, failureThreshold: 6}
{{- end }}

{{/* Takes (list VARIABLE SECRET KEY). */}}
{{- define "troupe.fromSecret" -}}
- {name: {{ first . }}, valueFrom: {secretKeyRef: {name: {{ index . 1 | quote }}, key: {{ last . | quote }}}}}
{{- end }}

{{- define "troupe.keys" -}}
{{ .Values.existingSecret | default (printf "%s-keys" (include "troupe.name" .)) }}
{{- end }}

{{- define "troupe.hasPostgres" -}}
{{ if and .Values.operator.enabled .Values.postgresql.enabled (not .Values.externalDatabase.secretName) }}true{{ end }}
{{- end }}

{{- define "troupe.ledgerEnv" -}}
{{ include "troupe.fromSecret" (list "ENCRYPTION_SECRET" (include "troupe.keys" .) "ENCRYPTION_SECRET") }}
{{- if .Values.externalDatabase.secretName }}
{{ include "troupe.fromSecret" (list "DATABASE_URL" .Values.externalDatabase.secretName .Values.externalDatabase.key) }}
{{- else if .Values.postgresql.enabled }}
- {name: DATABASE_URL, value: "postgresql://troupe@{{ include "troupe.name" . }}-postgresql/troupe"}
{{ include "troupe.fromSecret" (list "PGPASSWORD" (include "troupe.keys" .) "POSTGRES_PASSWORD") }}
{{- else }}
{{- fail "externalDatabase.secretName is required when postgresql.enabled is false" }}
{{- end }}
{{- end }}

{{- define "troupe.hasListener" -}}
{{- $open := or .Values.sockets.enabled .Values.sockets.joining }}
{{- range include "troupe.pools" . | fromJson }}{{ $open = or $open (eq .mode "outbound") }}{{ end }}
{{- if and $open .Values.operator.enabled }}true{{ end }}
{{- end }}

{{- define "troupe.listenerSecret" -}}
{{ .Values.sockets.tlsSecret | default (printf "%s-sockets" (include "troupe.name" .)) }}
{{- end }}

{{/* The namespaces that the operator serves, as JSON; ["*"] for all. */}}
{{- define "troupe.namespaces" -}}
{{- $given := .Values.watchNamespaces | default list }}
{{- if kindIs "string" $given }}{{ $given = $given | replace " " "" | splitList "," | compact }}{{ end }}
{{- range .Values.runners }}{{ with (. | default dict).namespace }}{{ $given = append $given . }}{{ end }}{{ end }}
{{- ternary (list "*") (prepend $given .Release.Namespace | uniq) (has "*" $given) | toJson }}
{{- end }}

{{/* The database may fill its volume, except for the write-ahead log's space: 1Gi, or a quarter of a small volume. */}}
{{- define "troupe.ledgerSize" -}}
{{- if .Values.operator.ledgerSize }}{{ .Values.operator.ledgerSize }}
{{- else if not .Values.externalDatabase.secretName }}
{{- $size := toString .Values.postgresql.storage.size }}
{{- $mebis := dict "Mi" 1.0 "Gi" 1024.0 "Ti" 1048576.0 "M" 0.953 "G" 953.6 "T" 953674.0 }}
{{- with get $mebis (regexFind "[A-Za-z]*$" $size) }}
{{- $volume := mulf . (regexFind "^[0-9.]+" $size) }}
{{- printf "%.3fGi" (divf (subf $volume (minf 1024 (divf $volume 4))) 1024) }}
{{- end }}
{{- end }}
{{- end }}

{{/* The namespaces that have pods of this release, as JSON. */}}
{{- define "troupe.places" -}}
{{- $places := list .Release.Namespace }}
{{- range include "troupe.pools" . | fromJson }}{{ $places = append $places .namespace }}{{ end }}
{{- uniq $places | toJson }}
{{- end }}

{{/*
Takes a policy's matchConstraints or a binding's matchResources, and gives it as JSON with the API server's defaults.
Server-side apply compares these fields as a whole, so a default that is left out would be a difference for ever.
*/}}
{{- define "troupe.policyMatch" -}}
{{- range concat (.resourceRules | default list) (.excludeResourceRules | default list) }}
{{- $_ := set . "scope" (.scope | default "*") }}
{{- end }}
{{- merge . (dict "matchPolicy" "Equivalent" "namespaceSelector" dict "objectSelector" dict) | toJson }}
{{- end }}

{{/* Takes a NetworkPolicy's rules from the values, and lists them with the default protocol, for the same reason. */}}
{{- define "troupe.extraIngress" -}}
{{- range $rule := deepCopy (. | default list) }}
{{- range $rule.ports }}{{ $_ := set . "protocol" (.protocol | default "TCP") }}{{ end }}
- {{ toJson $rule }}
{{- end }}
{{- end }}
