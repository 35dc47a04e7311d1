# Builds, deploys to two regions side by side, and waits for two approvers before production. approval.yaml has those.
#   troupe launch release -p version=1.4.2 --name release-1
#   troupe --as oncall approve launch/release-1; troupe --as lead approve launch/release-1
# To see a rollback, first name a stage in the ConfigMap. Empty it again, and go on from that step:
#   kubectl patch configmap outage -p '{"data": {"broken": "staging"}}'
#   troupe rerun --resume launch/release-1
apiVersion: troupe.run/v1alpha1
kind: Template
metadata:
  name: release
spec:
  description: Take a version to production
  parameters:
    - {name: version, pattern: '\d+\.\d+\.\d+'}
  steps:
    - {name: build, templateRef: {name: build}}
    - {name: eu, templateRef: {name: deploy}, parameters: {stage: eu}, after: [{step: build}]}
    - {name: us, templateRef: {name: deploy}, parameters: {stage: us}, after: [{step: build}]}
    - {name: staging, templateRef: {name: deploy}, parameters: {stage: staging}, after: [{step: eu}, {step: us}]}
    - name: rollback
      templateRef: {name: rollback}
      after: [{step: eu, when: Failed}, {step: us, when: Failed}, {step: staging, when: Failed}]
      join: Any
    - {name: go, approval: {count: 2}, after: [{step: staging}]}
    - {name: production, templateRef: {name: deploy}, parameters: {stage: production}, after: [{step: go}]}
---
apiVersion: troupe.run/v1alpha1
kind: Template
metadata:
  name: build
spec:
  parameters:
    - {name: version, pattern: '\d+\.\d+\.\d+'}
  job:
    playbook:
      inline: |
        - hosts: localhost
          gather_facts: false
          tasks:
            - name: Name the artifact for later steps
              ansible.builtin.set_stats:
                data: {artifact: "app-{{ version }}.tar"}
---
apiVersion: troupe.run/v1alpha1
kind: Template
metadata:
  name: deploy
spec:
  parameters:
    - {name: stage, choices: [eu, us, staging, production]}
  job:
    varsFrom: [{configMapRef: {name: outage}}]
    playbook:
      inline: |
        - hosts: localhost
          gather_facts: false
          tasks:
            - name: Deploy
              ansible.builtin.assert:
                that: stage != broken
                success_msg: "{{ artifact }} is on {{ stage }}"
                fail_msg: "{{ stage }} is down"
---
apiVersion: troupe.run/v1alpha1
kind: Template
metadata:
  name: rollback
spec:
  job:
    playbook:
      inline: |
        - hosts: localhost
          gather_facts: false
          tasks:
            - name: Roll back
              ansible.builtin.debug:
                msg: "{{ artifact }} is taken back"
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: outage
data:
  broken: ""
