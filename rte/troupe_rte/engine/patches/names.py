"""Ansible's own plugins answer to three names."""


def short_name(name: object) -> str:
    return str(name).removeprefix("ansible.builtin.").removeprefix("ansible.legacy.")
