apiVersion: v1
kind: ConfigMap
metadata:
  name: small-project
data:
  site.yml: |
    - hosts: localhost
      gather_facts: false
      roles: [greet]
  # In a key, __ stands for /.
  roles__greet__tasks__main.yml: |
    - name: Greet
      ansible.builtin.debug:
        msg: Hello from a ConfigMap
---
apiVersion: troupe.run/v1alpha1
kind: Job
metadata:
  name: from-configmap
spec:
  source:
    configMapRef: {name: small-project}
  playbook: {path: site.yml}
