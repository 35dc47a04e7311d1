"""The few ways in which a run differs from plain ansible-playbook.

They are made inside the process, because environment variables would override the user's ansible.cfg and reach
nested calls of Ansible too.
"""

import inspect
import os
import threading
import time
from types import SimpleNamespace
from typing import Any

from troupe_rte.engine import payloads
from troupe_rte.engine.following.progress import Progress
from troupe_rte.engine.patching import Wrapper, around
from troupe_rte.engine.protocol import PlaybookOptions

DEAD_WORKER_POLL_SECONDS = 0.1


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
    _refuse_prompts()
    _quote_no_inputs()
    _keep_local_tasks_at_home()
    _wake_on_results()
    payloads.install()
    progress.install()


def _has_inventory(constants: Any) -> bool:
    return bool(constants.config.get_config_value_and_origin("DEFAULT_HOST_LIST")[1] != "default")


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
