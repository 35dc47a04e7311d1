# Three Templates, launched by a push, by an alert, and by a machine at its first boot.
#   kubectl create secret generic hook --from-literal=token=$(openssl rand -hex 24)
#   kubectl label secret hook troupe.run/use=webhook
# In real use, give each sender a Secret of its own.
apiVersion: troupe.run/v1alpha1
kind: Template
metadata: {name: on-push}
spec:
  parameters:
    - {name: version, pattern: "[0-9a-f]{40}"}
  job:
    locks: [deploy]
    playbook:
      inline: |
        - hosts: localhost
          gather_facts: false
          tasks:
            - ansible.builtin.debug: {msg: "Deploying {{ version }}"}
  webhooks:
    - name: github
      type: GitHub  # GitLab and Gitea have the same fields
      secretRef: {name: hook}
      match: {event: [push], /ref: [refs/heads/main]}
      parameters: {version: /after}
---
apiVersion: troupe.run/v1alpha1
kind: Template
metadata: {name: free-disk}
spec:
  parameters:
    - {name: targets, type: list, as: hosts}
  job:
    inventory:
      inline: web[1:3] ansible_connection=local
    playbook:
      inline: |
        - hosts: all
          gather_facts: false
          tasks:
            - ansible.builtin.debug: {msg: "Cleaning up {{ inventory_hostname }}"}
  webhooks:
    - name: alerts
      type: Alertmanager
      secretRef: {name: hook}
      match: {/commonLabels/alertname: [DiskFull]}
      parameters: {targets: /commonLabels/host}
---
apiVersion: troupe.run/v1alpha1
kind: Template
metadata: {name: first-boot}
spec:
  parameters:
    - {name: host, as: hosts}
  job:
    inventory:
      inline: web[1:3] ansible_connection=local
    playbook:
      inline: |
        - hosts: all
          gather_facts: false
          tasks:
            - ansible.builtin.set_stats:
                data: {enrolled: "{{ inventory_hostname }}"}
  webhooks:
    - name: call
      type: Token
      secretRef: {name: hook}
      parameters: {host: /host}
