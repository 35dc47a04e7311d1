{{- if include "troupe.hasConsole" . }}
{{- $name := print (include "troupe.name" .) "-console" }}
{{- $unique := printf "%s:%s" .Release.Namespace $name }}
{{- $labels := include "troupe.labels" (list . "console") | fromYaml }}
{{- $account := list (dict "kind" "ServiceAccount" "name" $name "namespace" .Release.Namespace) | toJson }}
{{- $roles := list }}
{{- range include "troupe.namespaces" . | fromJsonArray }}
{{- $roles = append $roles (dict "name" $unique "namespace" . "rules" ($.Files.Get "files/console-rules.yaml" | fromYamlArray)) }}
{{- end }}
{{- $signOuts := dict "apiGroups" (list "") "resources" (list "configmaps") "resourceNames" (list $name) "verbs" (list "get" "patch") }}
{{- $roles = append $roles (dict "name" (print $unique "-sign-outs") "namespace" .Release.Namespace "rules" (list $signOuts)) }}
{{- $reviews := list (dict "apiGroups" (list "authorization.k8s.io") "resources" (list "subjectaccessreviews") "verbs" (list "create")) }}
{{- if (.Values.console.api).enabled }}
{{- $reviews = concat $reviews (.Files.Get "files/console-api-rules.yaml" | fromYamlArray) }}
{{- end }}
{{- $roles = append $roles (dict "name" (print $unique "-reviews") "namespace" "*" "rules" $reviews) }}
apiVersion: v1
kind: ServiceAccount
{{ include "troupe.metadata" (list $name . "console") }}
{{- range $roles }}
{{- $kind := ternary "ClusterRole" "Role" (eq .namespace "*") }}
{{- $metadata := dict "name" .name "labels" $labels }}
{{- if ne .namespace "*" }}{{ $_ := set $metadata "namespace" .namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ toJson $metadata }}
rules: {{ toJson .rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote .name }}}
subjects: {{ $account }}
{{- end }}
{{- $policy := printf "troupe-console.%s.%s" (include "troupe.name" .) .Release.Namespace }}
---
# Whoever may change all of a CronJob can have any Job made, and so read the namespace's Secrets.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: {{ $policy }}, labels: {{ toJson $labels }}}
spec:
  failurePolicy: Fail
  {{- $updates := dict "apiGroups" (list "troupe.run") "apiVersions" (list "*") "operations" (list "UPDATE") "resources" (list "cronjobs") }}
  matchConstraints: {{ include "troupe.policyMatch" (dict "resourceRules" (list $updates)) }}
  matchConditions:
    - {name: console, expression: "request.userInfo.username == 'system:serviceaccount:{{ $unique }}'"}
  validations:
    - expression: object.spec.all(key, key == 'suspend' || key in oldObject.spec && object.spec[key] == oldObject.spec[key]) && size(object.spec) == size(oldObject.spec)
      message: the console may only suspend a CronJob, or run it now
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: {{ $policy }}, labels: {{ toJson $labels }}}
spec: {policyName: {{ $policy }}, validationActions: [Deny]}
{{- end }}
