"""The few ways in which a run's surroundings differ from those of plain ansible-playbook.

They are made inside the process, because environment variables would override the user's ansible.cfg and reach
nested calls of Ansible too.
"""

import inspect
import os
import sys
from typing import Any

from troupe_rte.engine.patches import fact_cache, galaxy, read_only_caches, template_diffs, vault_errors
from troupe_rte.engine.patches.patching import Wrapper, around
from troupe_rte.engine.protocol import PlaybookOptions


def install(options: PlaybookOptions) -> None:
    from ansible import constants
    from ansible.utils import color

    color.ANSIBLE_COLOR = not constants.ANSIBLE_NOCOLOR
    if options["strict_inventory"]:
        constants.INVENTORY_ANY_UNPARSED_IS_FAILED = True
    if (fallback := options["fallback_inventory"]) and not _has_inventory(constants):
        constants.DEFAULT_HOST_LIST = [fallback]
    galaxy.extend_search_paths(options["requirements"], [])
    _leave_passwords_to_secrets(constants)
    _wrap_any_ssh(options["workspace"])
    _refuse_prompts()
    _quote_no_inputs(options["workspace"])
    _keep_local_tasks_at_home()
    read_only_caches.install(options)
    fact_cache.install(options)
    template_diffs.install(options["workspace"])
    vault_errors.install(options["workspace"])


def _has_inventory(constants: Any) -> bool:
    return bool(constants.config.get_config_value_and_origin("DEFAULT_HOST_LIST")[1] != "default")


def _leave_passwords_to_secrets(constants: Any) -> None:
    """A setting that asks for a password would win over the file with the Secret's, and nobody could answer."""
    constants.DEFAULT_ASK_PASS = constants.DEFAULT_BECOME_ASK_PASS = constants.DEFAULT_ASK_VAULT_PASS = False
    sources = {identity: identity.rpartition("@")[2] for identity in constants.DEFAULT_VAULT_IDENTITY_LIST}
    has_secrets = any(argument.startswith("--vault-id=") for argument in sys.argv)

    def answers(source: str) -> bool:
        return not source.startswith("prompt") and (os.path.exists(os.path.expanduser(source)) or not has_secrets)

    constants.DEFAULT_VAULT_IDENTITY_LIST = [identity for identity, source in sources.items() if answers(source)]
    if has_secrets:
        constants.DEFAULT_VAULT_ID_MATCH = False  # A Secret's name need not be the label in the vault's header.
        if constants.DEFAULT_VAULT_PASSWORD_FILE and not answers(constants.DEFAULT_VAULT_PASSWORD_FILE):
            constants.DEFAULT_VAULT_PASSWORD_FILE = None


def _wrap_any_ssh(workspace: str) -> None:
    """The wrappers on PATH give ssh the Secret's keys, and `ssh_executable` and its like go around PATH."""
    from ansible.plugins.connection.ssh import Connection

    @around(Connection, "_build_command")
    def _(build: Wrapper, connection: Any, binary: str, subsystem: str, *args: Any) -> list[bytes]:
        command: list[bytes] = build(connection, binary, subsystem, *args)
        place = command.index(os.fsencode(binary))
        if binary != subsystem == "ssh":
            command.insert(place, os.fsencode(f"{workspace}/s/through"))
        elif binary != subsystem:
            command[place + 1 : place + 1] = b"-S", os.fsencode(f"{workspace}/bin/ssh")
        return command


def _refuse_prompts() -> None:
    """Without a terminal, Ansible would give the variable the text "None"."""
    from ansible.errors import AnsibleError
    from ansible.utils.display import Display

    @around(Display, "do_var_prompt")
    def _(prompt: Wrapper, *args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(prompt).bind(*args, **kwargs).arguments
        if given.get("default") is None:
            name = given["varname"]
            raise AnsibleError(f"vars_prompt asks for '{name}' and nobody can answer: set it in vars or varsFrom")
        return prompt(*args, **kwargs)


def _quote_no_inputs(workspace: str) -> None:
    """A warning quotes the lines around its cause, cut short, and half a secret is past masking."""
    from ansible._internal._errors._error_utils import SourceContext

    project = os.path.join(workspace, "project")

    @around(SourceContext, "from_origin")
    def _(quote: Wrapper, origin: Any) -> Any:
        path = os.path.abspath(origin.path or project)
        is_input = path.startswith(f"{workspace}/") and not f"{path}/".startswith(f"{project}/")
        return SourceContext.error("it may hold secrets", origin) if is_input else quote(origin)


def _keep_local_tasks_at_home() -> None:
    """For a local task Ansible takes ~ from the password file, which would be one folder for all runs."""
    from ansible.plugins.action import ActionBase

    @around(ActionBase, "_remote_expand_user")
    def _(expand: Wrapper, action: Any, path: str, *args: Any, **kwargs: Any) -> Any:
        connection = action._connection
        if connection.transport == "local" and not connection.become and path.partition("/")[0] == "~":
            return os.path.expanduser(path)
        return expand(action, path, *args, **kwargs)
