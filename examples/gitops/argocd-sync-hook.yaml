# Argo CD runs this after each sync, and the sync fails if the playbook does. It needs argocd-health.yaml.
apiVersion: troupe.run/v1alpha1
kind: Job
metadata:
  name: after-sync
  annotations:
    argocd.argoproj.io/hook: PostSync
    # The last Job and its output stay until the next sync.
    argocd.argoproj.io/hook-delete-policy: BeforeHookCreation
spec:
  timeoutSeconds: 600
  playbook:
    inline: |
      - hosts: localhost
        gather_facts: false
        tasks:
          - name: Check the release
            ansible.builtin.debug:
              msg: Put a smoke test or a migration here.
