# Put in your own host, and give the Job a login:
#   ssh-keyscan web1.example.com >known_hosts    # compare it with what you know of the host
#   kubectl create secret generic ssh-login --from-literal=username=deploy \
#     --from-file=ssh-privatekey=$HOME/.ssh/id_ed25519 --from-file=known_hosts
#   kubectl label secret ssh-login troupe.run/use=job
apiVersion: troupe.run/v1alpha1
kind: Job
metadata:
  name: over-ssh
spec:
  credentials:
    sshSecretRef: {name: ssh-login}
  inventory:
    inline: |
      web1 ansible_host=web1.example.com
  playbook:
    inline: |
      - hosts: all
        gather_facts: false
        tasks:
          - name: Ask for the kernel
            ansible.builtin.command: uname -s
            register: kernel
            changed_when: false
          - name: Hand it to whoever reads status.outputs
            ansible.builtin.set_stats:
              data: {kernel: "{{ kernel.stdout }}"}
              aggregate: false
