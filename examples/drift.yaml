# Each night, this finds the hosts that no longer are as the playbook says. It changes nothing.
#   troupe trigger drift
#   troupe hosts --drifted
#   troupe history --host web1
apiVersion: troupe.run/v1alpha1
kind: CronJob
metadata:
  name: drift
spec:
  schedule: 0 4 * * *
  jobTemplate:
    spec:
      check: true
      diff: true
      inventory:
        inline: |
          web[1:2] ansible_connection=local ansible_python_interpreter="{{ ansible_playbook_python }}"
      playbook:
        inline: |
          - hosts: all
            gather_subset: min
            tasks:
              - name: Set the message of the day
                ansible.builtin.copy:
                  content: "Managed by Ansible\n"
                  dest: "{{ playbook_dir }}/motd"
                when: inventory_hostname == "web1"
