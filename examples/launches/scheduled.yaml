# One CronJob finds the databases, which become the choices of a Template. Another launches that Template each night.
#   troupe trigger find-databases
#   troupe templates back-up
#   troupe trigger nightly-backup
apiVersion: troupe.run/v1alpha1
kind: CronJob
metadata:
  name: find-databases
spec:
  schedule: "@hourly"
  jobTemplate:
    spec:
      playbook:
        inline: |
          - hosts: localhost
            gather_facts: false
            tasks:
              - name: List them
                ansible.builtin.set_stats:
                  data: {databases: [orders, billing]}
---
apiVersion: troupe.run/v1alpha1
kind: Template
metadata:
  name: back-up
spec:
  description: Back a database up
  parameters:
    - name: database
      choicesFrom: {outputs: {cronJobRef: {name: find-databases}, key: databases}}
  job:
    playbook:
      inline: |
        - hosts: localhost
          gather_facts: false
          tasks:
            - name: Back it up
              ansible.builtin.debug:
                msg: "{{ database }} is backed up for {{ troupe_by }}"
---
apiVersion: troupe.run/v1alpha1
kind: CronJob
metadata:
  name: nightly-backup
spec:
  schedule: 0 3 * * *
  launch:
    templateRef: {name: back-up}
    parameters: {database: orders}
