apiVersion: troupe.run/v1alpha1
kind: Job
metadata:
  name: hello
spec:
  vars:
    greeting: Hello from Troupe
  playbook:
    inline: |
      - hosts: localhost
        gather_facts: false
        tasks:
          - name: Greet
            ansible.builtin.debug:
              msg: "{{ greeting }}"
