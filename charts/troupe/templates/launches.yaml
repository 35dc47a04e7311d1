{{- if and .Values.operator.enabled .Values.rbac.aggregate }}
{{- $labels := include "troupe.labels" (list . "operator") | fromYaml }}
{{- $namespaces := include "troupe.namespaces" . | fromJsonArray }}
{{- range .Files.Get "files/launch-policy.yaml" | splitList "\n---\n" }}
{{- $item := fromYaml . }}
{{- $name := printf "%s.%s.%s" $item.metadata.name (include "troupe.name" $) $.Release.Namespace }}
{{- $_ := set $item "metadata" (dict "name" $name "labels" $labels) }}
{{- if $item.spec.policyName }}
{{- $_ := set $item.spec "policyName" $name }}
{{- if not (has "*" $namespaces) }}
{{- $served := dict "key" "kubernetes.io/metadata.name" "operator" "In" "values" $namespaces }}
{{- $_ := set $item.spec "matchResources" (dict "namespaceSelector" (dict "matchExpressions" (list $served))) }}
{{- end }}
{{- end }}
---
{{ toYaml $item }}
{{- end }}
{{- range .Files.Get "files/launch-roles.yaml" | splitList "\n---\n" }}
{{- $item := fromYaml . }}
{{- /* Their names are the same for every release, so the first one in a cluster keeps them. */}}
{{- $found := lookup $item.apiVersion $item.kind "" $item.metadata.name }}
{{- $notes := dig "metadata" "annotations" dict $found }}
{{- $owner := printf "%s/%s" (get $notes "meta.helm.sh/release-namespace") (get $notes "meta.helm.sh/release-name") }}
{{- if or (not $found) (eq $owner (printf "%s/%s" $.Release.Namespace $.Release.Name)) }}
{{- $_ := set $item.metadata "labels" $labels }}
---
{{ toYaml $item }}
{{- end }}
{{- end }}
{{- end }}
