{{- if .Values.operator.enabled }}
{{- $name := include "troupe.name" . }}
{{- $unique := printf "%s:%s" .Release.Namespace $name }}
{{- $labels := include "troupe.labels" (list . "operator") | fromYaml }}
{{- $kinds := .Files.Get "files/kinds.yaml" | fromYaml }}
{{- $account := list (dict "kind" "ServiceAccount" "name" (print $name "-operator") "namespace" .Release.Namespace) | toJson }}
apiVersion: v1
kind: ServiceAccount
{{ include "troupe.metadata" (list (print $name "-operator") . "operator") }}
{{- range $namespace := include "troupe.namespaces" . | fromJsonArray }}
{{- $kind := ternary "ClusterRole" "Role" (eq $namespace "*") }}
{{- $metadata := dict "name" (print $unique "-operator") "labels" $labels }}
{{- if ne $namespace "*" }}{{ $_ := set $metadata "namespace" $namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ toJson $metadata }}
rules:
  {{- range $plural, $rights := $kinds }}
  - {apiGroups: [troupe.run], resources: [{{ $plural }}], verbs: {{ toJson $rights.operatorVerbs }}}
  - {apiGroups: [troupe.run], resources: [{{ $plural }}/status], verbs: [update]}
  {{- end }}
  - {apiGroups: [""], resources: [secrets, configmaps], verbs: [get]}
  # The operator reads a namespace's creation time, so that a new namespace cannot see the history of an old one with that name.
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $metadata.name }}}
subjects: {{ $account }}
{{- end }}

{{- range $place := include "troupe.places" . | fromJsonArray }}
{{- $pools := list }}
{{- $autoscales := false }}
{{- range include "troupe.pools" $ | fromJson }}
{{- if and (eq .namespace $place) (or (eq .mode "database") .pooled) }}
{{- $pools = append $pools .fullName }}
{{- $autoscales = or $autoscales .autoscaling }}
{{- end }}
{{- end }}
{{- $metadata := include "troupe.metadata" (list (print $place "/" $name "-autoscaler") $ "operator") }}
{{- if or $pools $.Values.operator.markBusyPods }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ $metadata }}
rules:
  {{- with $pools }}
  - {apiGroups: [apps], resources: [deployments/scale], resourceNames: {{ toJson . }}, verbs: [get, patch]}
  {{- end }}
  {{- if $.Values.operator.markBusyPods }}
  - {apiGroups: [""], resources: [pods], verbs: [get, patch]}
  {{- else if $autoscales }}
  # The operator gives busy pods a deletion cost, so that Kubernetes removes idle pods first.
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-autoscaler}
subjects: {{ $account }}
{{- end }}
{{- end }}
---
# The port serves no output without the key in a Job's status, or a LogRequest whose claim the admission policy has checked.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "troupe.metadata" (list (print $name "-logs") . "operator") }}
rules:
  - {apiGroups: [""], resources: [services/proxy], resourceNames: ["{{ $name }}-logs:logs"], verbs: [get]}
  - {apiGroups: [troupe.run], resources: [logrequests], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "troupe.metadata" (list (print $name "-logs") . "operator") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-logs}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}]
{{- if .Values.rbac.aggregate }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $unique }}-view
  labels: {{ merge (dict "rbac.authorization.k8s.io/aggregate-to-view" "true") $labels | toJson }}
rules:
  - {apiGroups: [troupe.run], resources: {{ keys $kinds | sortAlpha | toJson }}, verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $unique }}-edit
  labels: {{ merge (dict "rbac.authorization.k8s.io/aggregate-to-edit" "true") $labels | toJson }}
rules:
  {{- range $plural, $rights := $kinds }}
  {{- if $rights.editable }}
  - {apiGroups: [troupe.run], resources: [{{ $plural }}], verbs: [create, update, patch, delete, deletecollection]}
  {{- end }}
  {{- end }}
  - {apiGroups: [troupe.run], resources: [templates], verbs: [launch]}
---
# Kubernetes lets a namespace's admin grant only what they hold.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $unique }}-admin
  labels: {{ merge (dict "rbac.authorization.k8s.io/aggregate-to-admin" "true") $labels | toJson }}
rules:
  - {apiGroups: [troupe.run], resources: [templates], verbs: [approve]}
  - {apiGroups: [troupe.run], resources: [histories], verbs: [create, update, patch, delete]}
  - {apiGroups: [troupe.run], resources: [maintenancewindows], verbs: [create, update, patch, delete, deletecollection, override]}
{{- end }}
{{- end }}
