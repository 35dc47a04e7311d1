# Bind these in a namespace. They cover all its Templates; a Role with resourceNames covers fewer.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: troupe-launcher}
rules:
  - {apiGroups: [troupe.run], resources: [templates], verbs: [get, list, watch, launch]}
  - {apiGroups: [troupe.run], resources: [launches], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [troupe.run], resources: [maintenancewindows], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: troupe-approver}
rules:
  - {apiGroups: [troupe.run], resources: [templates], verbs: [get, list, watch, approve]}
  - {apiGroups: [troupe.run], resources: [launches], verbs: [get, list, watch, patch]}
  - {apiGroups: [troupe.run], resources: [maintenancewindows], verbs: [get, list, watch]}
