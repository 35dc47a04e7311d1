"""Normalizes plugin names. Ansible accepts `copy`, `ansible.builtin.copy` and `ansible.legacy.copy` for one plugin."""


def short_name(name: str) -> str:
    return str(name).removeprefix("ansible.builtin.").removeprefix("ansible.legacy.")
