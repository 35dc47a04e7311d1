{{- /*
Secrets are generated in the cluster, and only if they are missing. They are no part of the release, so they outlive
upgrades, renders by `helm template`, and an uninstall that keeps the database's volume.
*/}}
{{- $name := print (include "troupe.name" .) "-bootstrap" }}
{{- $secrets := dict }}
{{- $replicas := dict }}
{{- if .Values.operator.enabled }}
{{- $_ := set $replicas (print (include "troupe.name" .) "-operator") .Values.operator.replicas }}
{{- if not .Values.existingSecret }}
{{- $_ = set $secrets (include "troupe.keys" .) (dict "keys" (list "ENCRYPTION_SECRET" "POSTGRES_PASSWORD")) }}
{{- end }}
{{- end }}
{{- if and (include "troupe.hasListener" .) (not .Values.sockets.tlsSecret) }}
{{- $host := printf "%s-sockets.%s.svc" (include "troupe.name" .) .Release.Namespace }}
{{- $_ := set $secrets (include "troupe.listenerSecret" .) (dict "hosts" (prepend (.Values.sockets.service.hosts | default list) $host)) }}
{{- end }}
{{- range include "troupe.pools" . | fromJson }}
{{- if not .autoscaling }}{{ $_ := set $replicas .fullName .replicas }}{{ end }}
{{- if eq .token.name .fullName }}
{{- $hosts := prepend (.service.hosts | default list) (printf "%s-tls.%s.svc" .fullName $.Release.Namespace) }}
{{- $_ := set $secrets .fullName (dict "keys" (list "token") "use" "runner" "hosts" (ternary $hosts list (eq .mode "inbound"))) }}
{{- end }}
{{- end }}
{{- $orders := dict "secrets" $secrets "replicas" $replicas | toJson }}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade,pre-rollback" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
apiVersion: v1
kind: ServiceAccount
{{ include "troupe.metadata" (list $name . "bootstrap") }}
  annotations: {{ toJson $hook }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "troupe.metadata" (list $name . "bootstrap") }}
  annotations: {{ toJson $hook }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  {{- with $secrets }}
  - {apiGroups: [""], resources: [secrets], resourceNames: {{ keys . | sortAlpha | toJson }}, verbs: [get, patch]}
  {{- end }}
  {{- with $replicas }}
  - {apiGroups: [apps], resources: [deployments/scale], resourceNames: {{ keys . | sortAlpha | toJson }}, verbs: [get, patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "troupe.metadata" (list $name . "bootstrap") }}
  annotations: {{ toJson $hook }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}]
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
          command: [python, -m, troupe_operator.bootstrap, {{ quote $orders }}]
          {{- include "troupe.restricted" . | nindent 10 }}
          resources: {requests: {cpu: 50m, memory: 96Mi}, limits: {memory: 256Mi}}
