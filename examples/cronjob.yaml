apiVersion: troupe.run/v1alpha1
kind: CronJob
metadata:
  name: nightly
spec:
  schedule: 30 2 * * *
  timeZone: Europe/Berlin
  jobTemplate:
    spec:
      timeoutSeconds: 3600
      playbook:
        inline: |
          - hosts: localhost
            gather_facts: false
            tasks:
              - name: Tidy up
                ansible.builtin.debug:
                  msg: Good night
