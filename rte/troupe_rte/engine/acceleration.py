"""`accelerate`: runs each task through Mitogen, or where that cannot take it the usual way, and says so."""

import functools
from typing import Any

from troupe_rte.engine.patches.names import short_name
from troupe_rte.engine.patches.patching import Wrapper, around
from troupe_rte.engine.patches.signatures import Signatures, changes

NEWEST_ANSIBLE = (2, 21)
WRAPS: Signatures = {
    "ansible.executor.task_executor:TaskExecutor": {"_get_connection": "self cvars templar current_connection"},
    "mitogen.ssh:Connection": {"get_boot_command": "self"},
}
STRATEGIES = ("linear", "free", "host_pinned")
BECOME_METHODS = ("sudo", "su", "doas")
# These work on a host that has no Python yet, and Mitogen does not.
WITHOUT_PYTHON = ("raw", "script")
STRICT = "StrictHostKeyChecking yes"
NOTE = "accelerate: "


def _obstacle() -> str | None:
    from ansible.release import __version__

    if tuple(map(int, __version__.split(".")[:2])) > NEWEST_ANSIBLE:
        return f"Mitogen does not support ansible-core {__version__}"
    return "this RTE lacks Mitogen, or has another version than Troupe knows" if changes(WRAPS) else None


def install(workspace: str) -> None:
    from ansible.plugins.loader import strategy_loader
    from ansible.utils.display import Display

    said: set[str] = set()

    @around(Display, "display")
    def _(display: Wrapper, own: Any, msg: str, *args: Any, **kwargs: Any) -> None:
        is_note = str(msg).startswith(NOTE)
        if not (is_note and msg in said):  # Each host's worker says the same.
            said.update([msg] if is_note else [])
            display(own, msg, *args, **kwargs)

    @around(strategy_loader, "get")
    def _(get: Wrapper, name: str, *args: Any, **kwargs: Any) -> Any:
        if short_name(name).startswith("mitogen") or kwargs.get("class_only"):  # Mitogen's own build on Ansible's.
            return get(name, *args, **kwargs)
        is_plain = short_name(name) in STRATEGIES and strategy_loader.find_plugin(name).startswith(_ansible_folder())
        if obstacle := _obstacle() or (None if is_plain else f"Mitogen does not support the strategy '{name}'"):
            _say(f"{obstacle}, so this runs the usual way")
            return get(name, *args, **kwargs)
        # Not through the loader, which would warn the user of a strategy that they have not chosen.
        return type("StrategyModule", (_mixin(workspace), get(name, class_only=True)), {})(*args, **kwargs)


def _ansible_folder() -> str:
    import ansible

    return f"{ansible.__path__[0]}/"


def _say(text: str) -> None:
    from ansible.utils.display import Display

    Display().display(NOTE + text, color="cyan")


@functools.cache
def _mixin(workspace: str) -> Any:
    import ansible_mitogen.affinity
    import mitogen.ssh
    from ansible.executor.task_executor import TaskExecutor
    from ansible.template import Templar
    from ansible_mitogen.strategy import REDIRECTED_CONNECTION_PLUGINS, StrategyMixin

    # It would pin every run of a replica to the same processors.
    ansible_mitogen.affinity.policy = ansible_mitogen.affinity.Policy()

    # Mitogen reads it for `reset_connection`, and Ansible would warn the user of that.
    Templar._loader = property(lambda templar: templar._engine._loader)

    @around(mitogen.ssh.Connection, "get_boot_command")
    def _(build: Wrapper, connection: Any) -> list[str]:
        program, *arguments = build(connection)
        if STRICT in arguments:  # Ansible leaves that to ssh, and here it would win over the user's own choice.
            del arguments[arguments.index(STRICT) - 1 : arguments.index(STRICT) + 1]
        # As in `surroundings`, a project's own ssh needs the Secret's keys too.
        through = [] if program == "ssh" else [f"{workspace}/s/through"]
        return [*through, program, "-o", "ControlMaster no", *arguments]

    @around(TaskExecutor, "_get_connection")
    def _(connect: Wrapper, executor: Any, cvars: Any, templar: Any, current_connection: str) -> Any:
        task, name, unsupported = executor._task, short_name(current_connection), None
        if name not in REDIRECTED_CONNECTION_PLUGINS:
            unsupported = None if name.startswith("mitogen_") else f"the connection '{current_connection}'"
        elif short_name(templar.template(cvars.get("ansible_shell_type", "sh"))) in ("powershell", "cmd"):
            unsupported = "Windows"
        elif short_name(task.action) not in WITHOUT_PYTHON:
            connection = connect(executor, cvars, templar, name)
            if not connection.become or connection.become.name in BECOME_METHODS:
                return connection
            unsupported = f"the become method '{connection.become.name}'"
        if unsupported:
            _say(f"Mitogen does not support {unsupported}, so such tasks run the usual way")
        # Mitogen takes over only the short names.
        usual = f"ansible.legacy.{name}" if current_connection in REDIRECTED_CONNECTION_PLUGINS else current_connection
        return connect(executor, cvars, templar, usual)

    return StrategyMixin
