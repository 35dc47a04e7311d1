# The change waits until someone else has seen its diff.
#   troupe launch tune -p workers=8 --name tune-1 --detach
#   troupe --as oncall approve launch/tune-1 --comment "fine by me"
apiVersion: troupe.run/v1alpha1
kind: Template
metadata:
  name: tune
spec:
  description: Set the number of workers
  parameters:
    - {name: workers, type: integer, min: 1, max: 64, default: 4}
  approval: {preview: true, timeoutSeconds: 3600}
  job:
    playbook:
      inline: |
        - hosts: localhost
          gather_facts: false
          tasks:
            - name: Write the setting
              ansible.builtin.copy:
                content: "workers = {{ workers }}\n"
                dest: "{{ playbook_dir }}/service.conf"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: approvers
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: troupe-approver}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: oncall}
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: lead}
