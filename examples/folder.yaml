# A project mounted into the RTE. `make demo` sets ANSIBLE_PATH to this folder.
apiVersion: troupe.run/v1alpha1
kind: Job
metadata:
  name: from-folder
spec:
  source:
    local: {path: project}
  playbook: {path: site.yml}
  limit: web1
