# A Project and an Inventory name the playbooks and the hosts once, and any number of Jobs and Templates refer to them.
# `kubectl get tproj,tinv` shows whether they work. The folder is the one that examples/folder.yaml uses.
apiVersion: troupe.run/v1alpha1
kind: Project
metadata:
  name: greetings
spec:
  source:
    local: {path: project}
---
apiVersion: troupe.run/v1alpha1
kind: Inventory
metadata:
  name: staging
spec:
  inline: |
    [web]
    staging1 ansible_connection=local
---
apiVersion: troupe.run/v1alpha1
kind: Job
metadata:
  name: by-name
spec:
  projectRef: {name: greetings}
  playbook: {path: site.yml}
  inventory:
    refs: [{name: staging}]
