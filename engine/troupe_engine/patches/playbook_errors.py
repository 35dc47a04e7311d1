"""Finds out why ansible-playbook stopped with an error, such as a syntax, inventory or vault error.

Ansible only prints such an error and exits. The Job's status needs a reason and a one-line message, so this module
catches the exception and classifies it.
"""

import traceback
from collections.abc import Callable
from typing import Any

from troupe_core.api.states import Reason
from troupe_engine.patches.wrappers import Wrapper, around
from troupe_engine.protocol import MAX_MESSAGE_CHARS, RunProblem


def report_playbook_errors(on_problem: Callable[[RunProblem], None]) -> None:
    """Patches Ansible to call `on_problem` when an exception ends the playbook."""
    from ansible.cli.playbook import PlaybookCLI
    from ansible.errors import AnsibleError
    from ansible.inventory.manager import InventoryManager
    from ansible.utils.display import Display

    warned: list[BaseException] = []
    unparsed: dict[int, list[BaseException]] = {}

    @around(Display, "error_as_warning")
    def _(warn: Wrapper, display: Any, msg: str | None, exception: BaseException, **more: Any) -> None:
        if msg and msg.startswith("Failed to parse inventory"):
            warned.append(exception)
        warn(display, msg, exception, **more)

    # Ansible turns each inventory plugin's error into a warning, and then raises an error that mentions none of them.
    # Remember those warnings, by the id of that final error.
    @around(InventoryManager, "parse_source")
    def _(parse: Wrapper, *args: Any, **kwargs: Any) -> Any:
        warned.clear()
        try:
            return parse(*args, **kwargs)
        except AnsibleError as error:
            unparsed.setdefault(id(error), list(warned))
            raise

    @around(PlaybookCLI, "run")
    def _(run: Wrapper, cli: Any) -> Any:
        try:
            return run(cli)
        except Exception as error:
            on_problem(_classify_error(error, unparsed.get(id(error))))
            raise


def _classify_error(error: BaseException, inventory_errors: list[BaseException] | None) -> RunProblem:
    """`inventory_errors` holds the inventory plugins' errors, or is None if the error is not about the inventory."""
    from ansible._internal._templating._jinja_common import UndecryptableVaultError
    from ansible.errors import AnsibleParserError
    from ansible.parsing.vault import AnsibleVaultError

    message = _format_error(error)
    if inventory_errors is not None:
        reason = Reason.INVENTORY_ERROR
        # Every plugin tries the file, and most fail only because it is not in their format. Prefer the other errors.
        causes = [_format_error(cause) for cause in inventory_errors]
        causes = [cause for cause in causes if "it should be a dictionary" not in cause] or causes
        message += ": " + "; ".join([cause for cause in causes if "nventory script" in cause] or causes)
    # Ansible has no exception class for an empty host list, so go by the function that raised the error.
    elif traceback.extract_tb(error.__traceback__)[-1].name == "get_host_list":
        reason = Reason.NO_HOSTS_MATCHED
    elif any(isinstance(cause, AnsibleVaultError | UndecryptableVaultError) for cause in _error_chain(error)):
        reason = Reason.VAULT_ERROR
    else:
        reason = Reason.SYNTAX_ERROR if isinstance(error, AnsibleParserError) else Reason.PLAYBOOK_ERROR
    return RunProblem(reason=reason, message=message.removesuffix(": ")[:MAX_MESSAGE_CHARS])


def _format_error(error: BaseException) -> str:
    """Returns the error's message, with its file and line, and with an inventory script's stderr if there is any."""
    from ansible._internal._datatag._tags import Origin

    source = getattr(error, "obj", None)
    origin = source if isinstance(source, Origin) else Origin.get_tag(source)
    place = f"{origin.path}, line {origin.line_num}: " if origin and origin.path and origin.line_num else ""
    helps = {getattr(cause, "_help_text", None) or "" for cause in _error_chain(error)}
    return " ".join([f"{place}{error}", *(text for text in helps if text.startswith("Standard error"))])


def _error_chain(error: BaseException) -> list[BaseException]:
    """Returns the error and its causes."""
    chain = [error]
    while len(chain) < 10 and (cause := chain[-1].__cause__ or chain[-1].__context__):
        chain.append(cause)
    return chain
