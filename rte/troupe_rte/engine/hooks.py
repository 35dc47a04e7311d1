"""The few ways in which a run differs from plain ansible-playbook.

They are made inside the process, because environment variables would override the user's ansible.cfg and reach
nested calls of Ansible too.
"""

import importlib.util
import inspect
import os
import sys
import threading
import time
from types import SimpleNamespace
from typing import Any, TextIO

from troupe_rte.engine import payloads
from troupe_rte.engine.patching import Wrapper, around
from troupe_rte.engine.progress import Progress
from troupe_rte.engine.protocol import PlaybookOptions

DEAD_WORKER_POLL_SECONDS = 0.1
FAILURES = ("runner_on_failed", "runner_on_unreachable", "runner_item_on_failed")


def install(options: PlaybookOptions, progress: Progress) -> None:
    from ansible import constants
    from ansible.utils import color

    color.ANSIBLE_COLOR = not constants.ANSIBLE_NOCOLOR
    if options["strict_inventory"]:
        constants.INVENTORY_ANY_UNPARSED_IS_FAILED = True
    if (fallback := options["fallback_inventory"]) and not _has_inventory(constants):
        constants.DEFAULT_HOST_LIST = [fallback]
    if installed := options["requirements"]:
        for variable, paths, kind in (
            ("ANSIBLE_ROLES_PATH", constants.DEFAULT_ROLES_PATH, "roles"),
            ("ANSIBLE_COLLECTIONS_PATH", constants.COLLECTIONS_PATHS, "collections"),
        ):
            paths.insert(0, os.path.join(installed, kind))
            os.environ[variable] = os.pathsep.join(paths)
    _emit_events(progress)
    _refuse_prompts()
    _quote_no_inputs()
    _keep_local_tasks_at_home()
    _wake_on_results()
    payloads.install()
    progress.install()


def _has_inventory(constants: Any) -> bool:
    return bool(constants.config.get_config_value_and_origin("DEFAULT_HOST_LIST")[1] != "default")


def _emit_events(progress: Progress) -> None:
    """Put ansible-runner's callback around the user's own, and have it mark each event in the output."""
    from ansible.executor.task_queue_manager import TaskQueueManager
    from ansible.plugins.loader import callback_loader

    @around(TaskQueueManager, "load_callbacks")
    def _(load: Wrapper, manager: Any) -> None:
        if manager._stdout_callback_name != "awx_display":
            if not callback_loader.has_plugin(manager._stdout_callback_name):
                load(manager)  # Raises Ansible's own error.
            runner = importlib.util.find_spec("ansible_runner")
            assert runner and runner.origin
            callback_loader.add_directory(os.path.join(os.path.dirname(runner.origin), "display_callback", "callback"))
            os.environ["ORIGINAL_STDOUT_CALLBACK"] = manager._stdout_callback_name
            context = sys.modules[callback_loader.get("awx_display", class_only=True).__module__].event_context
            del os.environ["ORIGINAL_STDOUT_CALLBACK"]
            # By itself it writes each whole result, secrets and all, to a file that the reader must pick up.
            context.dump_begin = lambda stream: _mark(context, stream, progress)
            manager._stdout_callback_name = "awx_display"
        load(manager)


def _mark(context: Any, stream: TextIO, progress: Progress) -> None:
    data = context.get()
    kind = data.get("event") or "verbose"
    failed = kind in FAILURES and not data.get("ignore_errors")
    if failed:
        progress.note_failure(data["host"], data.get("task") or "", data["res"])
    task = data.get("task") and str(data["task"])[:8192]
    mark = {"event": kind, "host": data.get("host"), "task": task, "failed": failed, "seconds": data.get("duration")}
    context.dump(stream, mark)


def _wake_on_results() -> None:
    """While a task runs, Ansible looks for its result a thousand times a second, which takes 2% of a core."""
    from ansible import constants
    from ansible.executor.task_queue_manager import FinalQueue
    from ansible.plugins import strategy

    arrived = threading.Event()

    @around(FinalQueue, "get")
    def _(get: Wrapper, queue: Any) -> Any:
        arrived.set()  # The reader is back for more, so it has filed the last one.
        return get(queue)

    def sleep(seconds: float) -> None:
        if seconds != constants.DEFAULT_INTERNAL_POLL_INTERVAL:
            return time.sleep(seconds)
        arrived.wait(max(seconds, DEAD_WORKER_POLL_SECONDS))
        arrived.clear()

    strategy.time = SimpleNamespace(**vars(time) | {"sleep": sleep})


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


def _quote_no_inputs() -> None:
    """A warning quotes the lines around its cause, cut short, and half a secret is past masking."""
    from ansible._internal._errors._error_utils import SourceContext

    project = os.getcwd()

    @around(SourceContext, "from_origin")
    def _(quote: Wrapper, origin: Any) -> Any:
        path = os.path.abspath(origin.path or project)
        is_input = path.startswith(os.path.dirname(project) + "/") and not f"{path}/".startswith(f"{project}/")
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
