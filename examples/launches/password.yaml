# The command asks for the password, and encrypts it before it sends the Launch.
#   troupe launch set-password -p account=sam
apiVersion: troupe.run/v1alpha1
kind: Template
metadata:
  name: set-password
spec:
  description: Set an account's password
  parameters:
    - {name: account, pattern: "[a-z][a-z0-9-]*", max: 32}
    - {name: password, type: secret, title: New password, min: 12}
  job:
    playbook:
      inline: |
        - hosts: localhost
          gather_facts: false
          tasks:
            - name: Set it
              ansible.builtin.debug:
                msg: "{{ account }} gets {{ password }}, of {{ password | length }} characters"
