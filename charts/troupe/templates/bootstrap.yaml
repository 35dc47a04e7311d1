{{- /*
Secrets are generated in the cluster, and only if they are missing. They are no part of the release, so they outlive
upgrades, renders by `helm template`, and an uninstall that keeps the database's volume.
*/}}
{{- $name := print (include "troupe.name" .) "-bootstrap" }}
{{- $home := .Release.Namespace }}
{{- $orders := dict }}
{{- range include "troupe.places" . | fromJsonArray }}{{ $_ := set $orders . (dict "secrets" dict "replicas" dict) }}{{ end }}
{{- $here := get $orders $home }}
{{- if .Values.operator.enabled }}
{{- $_ := set $here.replicas (print (include "troupe.name" .) "-operator") .Values.operator.replicas }}
{{- if include "troupe.hasConsole" . }}
{{- $console := print (include "troupe.name" .) "-console" }}
{{- $_ = set $here.replicas $console (dig "replicas" 2 .Values.console) }}
{{- $_ = set $here.secrets $console (dict "keys" (list "COOKIE_SECRET")) }}
{{- end }}
{{- if not .Values.existingSecret }}
{{- $_ = set $here.secrets (include "troupe.keys" .) (dict "keys" (list "ENCRYPTION_SECRET" "POSTGRES_PASSWORD")) }}
{{- end }}
{{- end }}
{{- if and (include "troupe.hasListener" .) (not .Values.sockets.tlsSecret) }}
{{- $host := printf "%s-sockets.%s.svc" (include "troupe.name" .) $home }}
{{- $_ := set $here.secrets (include "troupe.listenerSecret" .) (dict "hosts" (prepend (.Values.sockets.service.hosts | default list) $host)) }}
{{- end }}
{{- range include "troupe.pools" . | fromJson }}
{{- $there := get $orders .namespace }}
{{- if not .autoscaling }}{{ $_ := set $there.replicas .fullName .replicas }}{{ end }}
{{- if eq .token.name .fullName }}
{{- $hosts := prepend (.service.hosts | default list) (printf "%s-tls.%s.svc" .fullName $home) }}
{{- $wanted := dict "keys" (list "token") "use" "runner" "hosts" (ternary $hosts list (eq .mode "inbound")) }}
{{- if ne .namespace $home }}{{ $_ := set $wanted "trusts" (include "troupe.listenerSecret" $) }}{{ end }}
{{- $_ := set $there.secrets .fullName $wanted }}
{{- end }}
{{- end }}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade,pre-rollback" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
apiVersion: v1
kind: ServiceAccount
{{ include "troupe.metadata" (list $name . "bootstrap") }}
  annotations: {{ toJson $hook }}
{{- range $place, $wanted := $orders }}
{{- $metadata := include "troupe.metadata" (list (print $place "/" $name) $ "bootstrap") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ $metadata }}
  annotations: {{ toJson $hook }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  {{- with $wanted.secrets }}
  - {apiGroups: [""], resources: [secrets], resourceNames: {{ keys . | sortAlpha | toJson }}, verbs: [get, patch]}
  {{- end }}
  {{- if and (eq $place $home) $.Values.sockets.tlsSecret (gt (len $orders) 1) }}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ quote $.Values.sockets.tlsSecret }}], verbs: [get]}
  {{- end }}
  {{- with $wanted.replicas }}
  - {apiGroups: [apps], resources: [deployments/scale], resourceNames: {{ keys . | sortAlpha | toJson }}, verbs: [get, patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ $metadata }}
  annotations: {{ toJson $hook }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $home }}}]
{{- end }}
---
{{- /* A Job cannot change, so where nothing deletes hooks, as under `kubectl apply`, new values need a new name. */}}
apiVersion: batch/v1
kind: Job
{{ include "troupe.metadata" (list (printf "%s-%s" $name (list .Values .Chart.Version | toJson | sha256sum | trunc 8)) . "bootstrap") }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $hook | toJson }}
spec:
  backoffLimit: 3
  ttlSecondsAfterFinished: 3600
  template:
    {{- $pod := mergeOverwrite (deepCopy .Values.operator) (deepCopy (.Values.bootstrap | default dict)) }}
    {{- include "troupe.podMetadata" (list . $pod "bootstrap") | nindent 4 }}
    spec:
      {{- include "troupe.podSpec" (list . .Values.operator) | nindent 6 }}
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      containers:
        - name: bootstrap
          {{- include "troupe.image" .Values.image | nindent 10 }}
          command: [python, -m, troupe_operator.bootstrap, {{ toJson $orders | quote }}]
          {{- include "troupe.restricted" . | nindent 10 }}
          resources: {requests: {cpu: 50m, memory: 96Mi}, limits: {memory: 256Mi}}
