"""Adapts Ansible to running unattended in a workspace, the private folder of one run.

These are the few ways in which a run is set up differently from plain ansible-playbook. They are applied inside the
process, because environment variables would override the project's ansible.cfg and would also affect nested calls of
Ansible.
"""

import inspect
import os
import sys
from typing import Any

from troupe_engine.patches import fact_cache, galaxy, literal_inputs, read_only_caches, template_diffs, vault_errors
from troupe_engine.patches.wrappers import Wrapper, around
from troupe_engine.protocol import PlaybookOptions
from troupe_engine.versions.errors import hide_excerpts


def install(options: PlaybookOptions) -> None:
    from ansible import constants
    from ansible.utils import color

    # Ansible would turn colour off, because its output is a pipe.
    color.ANSIBLE_COLOR = not constants.ANSIBLE_NOCOLOR
    if options["strict_inventory"]:
        constants.INVENTORY_ANY_UNPARSED_IS_FAILED = True
    if (fallback := options["fallback_inventory"]) and not _has_inventory(constants):
        constants.DEFAULT_HOST_LIST = [fallback]
    galaxy.extend_search_paths(options["requirements"], [])
    _disable_password_prompts(constants)
    _refuse_vars_prompts()
    _hide_input_file_excerpts(options["workspace"])
    _use_run_home_for_local_tasks()
    literal_inputs.install(options["workspace"])
    read_only_caches.install(options)
    fact_cache.install(options)
    template_diffs.install(options["workspace"])
    vault_errors.install(options["workspace"])


def _has_inventory(constants: Any) -> bool:
    return bool(constants.config.get_config_value_and_origin("DEFAULT_HOST_LIST")[1] != "default")


def _disable_password_prompts(constants: Any) -> None:
    """Turns off settings that prompt for a password, or that name a vault password file which does not exist here.

    Nobody could answer a prompt, and such settings would take precedence over the passwords from the Job's Secrets.
    """
    constants.DEFAULT_ASK_PASS = constants.DEFAULT_BECOME_ASK_PASS = constants.DEFAULT_ASK_VAULT_PASS = False
    sources = {identity: identity.rpartition("@")[2] for identity in constants.DEFAULT_VAULT_IDENTITY_LIST}
    has_secrets = any(argument.startswith("--vault-id=") for argument in sys.argv)

    def is_usable(source: str) -> bool:
        return not source.startswith("prompt") and (os.path.exists(os.path.expanduser(source)) or not has_secrets)

    constants.DEFAULT_VAULT_IDENTITY_LIST = [identity for identity, source in sources.items() if is_usable(source)]
    if has_secrets:
        # A Secret's name is its vault ID, and need not match the label in the vault's header.
        constants.DEFAULT_VAULT_ID_MATCH = False
        if constants.DEFAULT_VAULT_PASSWORD_FILE and not is_usable(constants.DEFAULT_VAULT_PASSWORD_FILE):
            constants.DEFAULT_VAULT_PASSWORD_FILE = None


def _refuse_vars_prompts() -> None:
    """Fails a `vars_prompt` that has no default. Without a terminal, Ansible would set the variable to "None"."""
    from ansible.errors import AnsibleError
    from ansible.utils.display import Display

    @around(Display, "do_var_prompt")
    def _(prompt: Wrapper, *args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(prompt).bind(*args, **kwargs).arguments
        if given.get("default") is None:
            name = given["varname"]
            raise AnsibleError(f"vars_prompt asks for '{name}' and nobody can answer: set it in vars or varsFrom")
        return prompt(*args, **kwargs)


def _hide_input_file_excerpts(workspace: str) -> None:
    """Keeps Ansible's warnings and errors from quoting lines of the files that Troupe wrote, such as variables.

    Ansible truncates the lines that it quotes, and a truncated secret would not be masked.
    """
    checkouts = (f"{workspace}/project/", f"{workspace}/inventories/")

    def is_input(file: str) -> bool:
        path = os.path.abspath(file)
        return path.startswith(f"{workspace}/") and not f"{path}/".startswith(checkouts)

    hide_excerpts(is_input)


def _use_run_home_for_local_tasks() -> None:
    """Expands `~` in local tasks to the run's own HOME. Ansible would use /etc/passwd, which all runs share."""
    from ansible.plugins.action import ActionBase

    @around(ActionBase, "_remote_expand_user")
    def _(expand: Wrapper, action: Any, path: str, *args: Any, **kwargs: Any) -> Any:
        connection = action._connection
        if connection.transport == "local" and not connection.become and path.partition("/")[0] == "~":
            return os.path.expanduser(path)
        return expand(action, path, *args, **kwargs)
