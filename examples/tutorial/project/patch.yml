- name: Patch the web servers
  hosts: web
  gather_facts: false
  tasks:
    # On real servers, this is ansible.builtin.apt or dnf.
    - name: Install the updates
      ansible.builtin.copy:
        content: "updates: {{ updates | default('security') }}\n"
        dest: "{{ playbook_dir }}/{{ inventory_hostname }}.patched"
