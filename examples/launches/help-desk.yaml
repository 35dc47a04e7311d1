# The user `helpdesk` may restart one of two services on one web server, and nothing else.
#   troupe --as helpdesk launch restart -p service=nginx -p host=web1
apiVersion: troupe.run/v1alpha1
kind: Template
metadata:
  name: restart
spec:
  description: Restart a service
  parameters:
    - {name: service, choices: [nginx, redis]}
    - {name: host, as: hosts, choicesFrom: {hosts: {}}}
    - {name: ticket, optional: true, max: 80, description: Why}
  job:
    limit: web
    inventory:
      inline: |
        [web]
        web[1:2] ansible_connection=local
        [db]
        db1 ansible_connection=local
    playbook:
      inline: |
        - hosts: all
          gather_facts: false
          tasks:
            - name: Restart it
              ansible.builtin.debug:
                msg: "{{ troupe_by }} restarts {{ service }} on {{ inventory_hostname }}: {{ ticket | default('no ticket') }}"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: restart-launcher
rules:
  - {apiGroups: [troupe.run], resources: [templates], resourceNames: [restart], verbs: [get, launch]}
  - {apiGroups: [troupe.run], resources: [launches], verbs: [get, list, watch, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: restart-launcher
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: restart-launcher}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: helpdesk}]
