apiVersion: troupe.run/v1alpha1
kind: Job
metadata:
  name: build
spec:
  playbook:
    inline: |
      - hosts: localhost
        gather_facts: false
        tasks:
          - name: Name the release
            ansible.builtin.set_stats:
              data: {release: 1.4.2}
---
apiVersion: troupe.run/v1alpha1
kind: Job
metadata:
  name: deploy
spec:
  dependsOn: [{name: build}]
  locks: [production]
  priority: 10
  retry: {maxRetries: 2, when: [Abandoned]}
  playbook:
    inline: |
      - hosts: localhost
        gather_facts: false
        tasks:
          - name: Deploy
            ansible.builtin.debug:
              msg: Deploying {{ release }}
