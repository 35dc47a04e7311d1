{{- if and .Values.operator.enabled .Values.rbac.aggregate }}
{{- $labels := include "troupe.labels" (list . "operator") | fromYaml }}
{{- $namespaces := include "troupe.namespaces" . | fromJsonArray }}
{{- range $path, $_ := .Files.Glob "files/*-policy.yaml" }}
{{- range $.Files.Get $path | splitList "\n---\n" }}
{{- $item := fromYaml . }}
{{- $suffix := printf ".%s.%s" (include "troupe.name" $) $.Release.Namespace }}
{{- $_ := set $item "metadata" (dict "name" (print $item.metadata.name $suffix) "labels" $labels) }}
{{- if $item.spec.policyName }}
{{- $_ := set $item.spec "policyName" (print $item.spec.policyName $suffix) }}
{{- if not (has "*" $namespaces) }}
{{- $served := dict "key" "kubernetes.io/metadata.name" "operator" "In" "values" $namespaces }}
{{- $_ := merge $item.spec (dict "matchResources" (dict "namespaceSelector" (dict "matchExpressions" (list $served)))) }}
{{- end }}
{{- end }}
{{- range $key, $match := pick $item.spec "matchConstraints" "matchResources" }}
{{- $_ := set $item.spec $key (include "troupe.policyMatch" $match | fromJson) }}
{{- end }}
---
{{ toYaml $item }}
{{- end }}
{{- end }}
{{- /*
All releases in a cluster share these roles, so none may own them. As hooks they are no part of a release: Helm and
Argo CD write them at each install and upgrade, whoever made them before, and leave them when a release is removed.
`keep` also stops the upgrade of a release that still owns them from deleting them.
*/}}
{{- $shared := dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation" }}
{{- $shared = merge $shared (dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false") }}
{{- range .Files.Get "files/launch-roles.yaml" | splitList "\n---\n" }}
{{- $item := fromYaml . }}
{{- $_ := merge $item.metadata (dict "labels" (dict "app.kubernetes.io/name" "troupe") "annotations" $shared) }}
---
{{ toYaml $item }}
{{- end }}
{{- end }}
