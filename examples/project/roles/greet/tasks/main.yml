- name: Greet
  ansible.builtin.debug:
    msg: Hello, {{ inventory_hostname }}
