apiVersion: troupe.run/v1alpha1
kind: Template
metadata: {name: patch}
spec:
  description: Patch the web servers
  parameters:
    - {name: updates, choices: [security, all], default: security}
    - {name: servers, type: list, as: hosts, optional: true, choicesFrom: {hosts: {}}}
  approval: {preview: true}
  job:
    source: {configMapRef: {name: patching}}
    playbook: {path: patch.yml}
    inventory: {paths: [hosts.ini]}
    locks: [web]
