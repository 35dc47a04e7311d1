{{- if include "troupe.hasPage" . }}
{{- $name := print (include "troupe.name" .) "-console" }}
{{- $role := print $name "-sign-ins" }}
{{- $policy := printf "troupe-sign-ins.%s.%s" (include "troupe.name" .) .Release.Namespace }}
{{- $labels := include "troupe.labels" (list . "console") | fromYaml }}
# The console's replicas share each sign-in through a Lease.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "troupe.metadata" (list $role . "console") }}
rules: [{apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, create, patch, delete]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "troupe.metadata" (list $role . "console") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $role }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}]
---
# A Role cannot name objects by a prefix, and other programs in the namespace may elect their leaders with Leases.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: {{ $policy }}, labels: {{ toJson $labels }}}
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}}
    objectSelector: {}
    resourceRules:
      - {apiGroups: [coordination.k8s.io], apiVersions: ["*"], operations: [CREATE, UPDATE, DELETE], resources: [leases], scope: Namespaced}
  matchConditions:
    - {name: console, expression: "request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}'"}
  validations:
    - expression: "(object == null ? oldObject : object).metadata.name.startsWith('{{ $name }}-sign-in-')"
      message: the console may write only the Leases of its sign-ins
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: {{ $policy }}, labels: {{ toJson $labels }}}
spec: {policyName: {{ $policy }}, validationActions: [Deny]}
{{- end }}
