"""Finds out why ansible-playbook stopped with an error, such as a syntax, inventory or vault error.

Ansible only prints such an error and exits. The Job's status needs a reason and a one-line message, so this module
catches the exception and classifies it.
"""

import codecs
import os
import traceback
from collections.abc import Callable
from typing import Any

from troupe_core.api.states import Reason
from troupe_engine.patches.wrappers import Wrapper, around
from troupe_engine.protocol import MAX_MESSAGE_CHARS, RunProblem
from troupe_engine.versions.errors import describe_error, is_vault_error, watch_inventory_errors

BYTE_ORDER_MARK = "the file starts with a byte order mark, which Ansible refuses in an INI inventory or a script"


def report_playbook_errors(on_problem: Callable[[RunProblem], None]) -> None:
    """Patches Ansible to call `on_problem` when an exception ends the playbook."""
    from ansible.cli.playbook import PlaybookCLI
    from ansible.errors import AnsibleError
    from ansible.inventory.manager import InventoryManager

    warned: list[str] = []
    unparsed: dict[int, list[str]] = {}
    watch_inventory_errors(warned.append)

    # Ansible turns each inventory plugin's error into a warning, and then raises an error that mentions none of them.
    # Remember those warnings, by the id of that final error.
    @around(InventoryManager, "parse_source")
    def _(parse: Wrapper, manager: Any, source: str | bytes, *args: Any, **kwargs: Any) -> Any:
        warned.clear()
        try:
            return parse(manager, source, *args, **kwargs)
        except AnsibleError as error:
            if _has_byte_order_mark(source):
                warned.insert(0, BYTE_ORDER_MARK)
            unparsed.setdefault(id(error), list(warned))
            raise

    @around(PlaybookCLI, "run")
    def _(run: Wrapper, cli: Any) -> Any:
        try:
            return run(cli)
        except Exception as error:
            on_problem(_classify_error(error, unparsed.get(id(error))))
            raise


def _has_byte_order_mark(source: str | bytes) -> bool:
    if not (os.path.isfile(source) and os.access(source, os.R_OK)):
        return False
    with open(source, "rb") as file:
        return file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8


def _classify_error(error: BaseException, inventory_errors: list[str] | None) -> RunProblem:
    """`inventory_errors` holds the inventory plugins' errors, or is None if the error is not about the inventory."""
    from ansible.errors import AnsibleParserError

    message = describe_error(error)
    if inventory_errors is not None:
        reason = Reason.INVENTORY_ERROR
        # Every plugin tries the file, and most fail only because it is not in their format. Prefer the other errors.
        causes = [cause for cause in inventory_errors if "it should be a dictionary" not in cause] or inventory_errors
        message += ": " + "; ".join([cause for cause in causes if "nventory script" in cause] or causes)
    # Ansible has no exception class for an empty host list, so go by the function that raised the error.
    elif traceback.extract_tb(error.__traceback__)[-1].name == "get_host_list":
        reason = Reason.NO_HOSTS_MATCHED
    elif is_vault_error(error):
        reason = Reason.VAULT_ERROR
    else:
        reason = Reason.SYNTAX_ERROR if isinstance(error, AnsibleParserError) else Reason.PLAYBOOK_ERROR
    return RunProblem(reason=reason, message=message.removesuffix(": ")[:MAX_MESSAGE_CHARS])
