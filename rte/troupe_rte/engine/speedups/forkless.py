"""Spares the fork for a task that is skipped, or that only works out a value. The fork costs five times the work.

The worker's own code is tried in this process, on copies. At the first step that could have an effect, depend on
another host or load code that is not Ansible's, it is given up without a trace, and the task gets its worker after all.
What the attempt has loaded, later workers inherit.
"""

import contextlib
import copy
import glob
import io
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import partial
from types import SimpleNamespace
from typing import Any

from jinja2.runtime import Macro
from jinja2.utils import Namespace

from troupe_rte.engine.patches.names import short_name
from troupe_rte.engine.patches.patching import Wrapper, around

OWN = "ansible.builtin."
ONLY_COMPUTING = {OWN + name for name in ("set_fact", "assert", "debug")}
# Making one of these does nothing yet. The warm server adds Ansible's own filters and tests.
INERT: dict[str, set[str]] = {
    "connection": {"ssh", "local", "mitogen_ssh", "mitogen_local"},
    "shell": {"sh"},
    "become": {"sudo", "su"},
}
# An attempt that is given up would draw twice.
BY_CHANCE = {"random", "shuffle", "password_hash", "vault"}
# Workers run side by side, so they win when a task has much to work out.
SECONDS_FOR_EACH, SECONDS_TO_LOAD = 0.02, 0.2
_trying: ContextVar[bool] = ContextVar("a task is being tried without a worker", default=False)


class NeedsWorker(BaseException):
    """Not an Exception, so that Ansible does not take it for the task's failure."""


def _give_up(*_: object, **__: object) -> None:
    raise NeedsWorker


def _only_reads(called: Any) -> bool:
    owner, name = getattr(called, "__self__", None), getattr(called, "__name__", None)
    is_reading = isinstance(owner, str) or (isinstance(owner, dict) and name in ("get", "items", "keys", "values"))
    return is_reading or isinstance(called, Macro) or any(called is one for one in (range, dict, Namespace))


class Attempts:
    def __init__(self) -> None:
        self._task: str | None = None
        self._seconds_left = 0.0
        self._admitted: set[tuple[str, str]] = set()
        self._held: deque[Callable[[], None] | None] = deque()
        """For each of the latest hosts, what sends its result; None if it has a worker."""
        self.forks = 0
        """0 with a strategy that does not go task by task."""

    def release(self, keeping: int = 0) -> None:
        """A host must not see what those beside it make of the same task, which in workers they would not yet have."""
        while len(self._held) > keeping:
            if send := self._held.popleft():
                send()

    def spares(self, worker: Any) -> bool:
        """True if the task's result will come as from a worker."""
        result = self._try(worker) if self.forks else None
        self._held.append(partial(worker._final_q.send_task_result, *result) if result else None)
        self.release(keeping=self.forks)
        return bool(result)

    def admit(self, loader: Any, name: str) -> None:
        """Asked before the loader starts, since it must not be left half way."""
        kind, name = loader.package.rpartition(".")[2], short_name(name)
        if (kind, name) in self._admitted:
            return
        # Any filter file may define any name, and looking for one loads them all.
        file = "*.py" if kind in ("filter", "test") else f"{name}.py"
        others = (path for path in loader._get_paths() if not _is_installed_with_ansible(path))
        is_inert = kind == "action" or name in INERT.get(kind, ())
        if not is_inert or any(glob.glob(file, root_dir=path) for path in others):
            raise NeedsWorker
        self._admitted.add((kind, name))

    def _try(self, worker: Any) -> tuple[Any, ...] | None:
        from ansible.playbook.task_include import TaskInclude

        task, is_first = worker._task, worker._task._uuid != self._task
        if is_first:  # A role may have brought plugins since the last task.
            self._task, self._admitted = task._uuid, set()
            repeats = task.loop is not None or task.loop_with or task.until or task.retries or task.throttle
            self._seconds_left = 0 if repeats or task.delegate_to or task.timeout or task.async_val else SECONDS_TO_LOAD
        action = str(task._resolved_action)
        goes_on = action in ONLY_COMPUTING or isinstance(task, TaskInclude) or (is_first and action.startswith(OWN))
        if self._seconds_left <= 0 or not (goes_on or task.when):
            return None
        began, stand_in, sent = time.thread_time(), copy.copy(worker), list[tuple[Any, ...]]()
        stand_in._task, stand_in._host = task.copy(exclude_tasks=True), copy.copy(worker._host)
        stand_in._task_vars = worker._task_vars.copy()
        stand_in._final_q = SimpleNamespace(send_task_result=lambda *result: sent.append(result))
        if not goes_on:
            stand_in._task.post_validate = _give_up  # It is not skipped.
        with contextlib.suppress(NeedsWorker, Exception), _as_worker(stand_in):
            stand_in._run()
        self._seconds_left += SECONDS_FOR_EACH - (time.thread_time() - began)
        # A worker words a failure exactly as Ansible would, traceback and all.
        return sent[0] if len(sent) == 1 and not _has_failed(sent[0][-1]) else None


def _is_installed_with_ansible(folder: str) -> bool:
    import ansible

    return folder.startswith((f"{ansible.__path__[0]}/", f"{ansible.__path__[0]}_mitogen/"))


def _has_failed(result: Any) -> bool:
    return bool(result.is_failed() if hasattr(result, "is_failed") else result.failed)


@contextlib.contextmanager
def _as_worker(worker: Any) -> Iterator[None]:
    from ansible._internal._task import TaskContext
    from ansible.executor.process import worker as module

    if hasattr(TaskContext, "create"):  # From ansible-core 2.21.
        context = TaskContext.create(task=worker._task, task_vars=worker._task_vars, host_name=worker._host.name)
    else:
        context = TaskContext(worker._task)
    system, token = module.sys, _trying.set(True)
    module.sys = SimpleNamespace(stdout=io.StringIO(), stderr=io.StringIO())
    try:
        with context:
            yield
    finally:
        module.sys, module.current_worker = system, None
        _trying.reset(token)


def _install_guards(attempts: Attempts) -> None:
    from ansible._internal._templating._jinja_bits import AnsibleEnvironment
    from ansible._internal._templating._jinja_plugins import JinjaPluginIntercept
    from ansible.executor.task_executor import TaskExecutor
    from ansible.plugins.loader import PluginLoader
    from ansible.vars.hostvars import HostVars

    @around(AnsibleEnvironment, "call")
    def _(call: Wrapper, environment: Any, context: Any, called: Any, /, *args: Any, **kwargs: Any) -> Any:
        if _trying.get() and not _only_reads(called):  # A lookup, or a list's append.
            raise NeedsWorker
        return call(environment, context, called, *args, **kwargs)

    for method in ("__getitem__", "__contains__"):  # Even asking may add the implicit localhost to the inventory.

        @around(HostVars, method)
        def _(get: Wrapper, *args: Any) -> Any:
            return _give_up() if _trying.get() else get(*args)

    @around(JinjaPluginIntercept, "__getitem__")
    def _(get: Wrapper, plugins: Any, name: str) -> Any:
        if not _trying.get():
            return get(plugins, name)
        attempts.admit(plugins._plugin_loader, name)
        known, plugins._wrapped_funcs = plugins._wrapped_funcs, dict(plugins._wrapped_funcs)
        try:
            return get(plugins, name)
        finally:
            plugins._wrapped_funcs = known  # A later role may have its own of that name.

    @around(PluginLoader, "get_with_context")
    def _(get: Wrapper, loader: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if _trying.get() and loader.package.rpartition(".")[2] not in ("filter", "test"):
            attempts.admit(loader, name)
        return get(loader, name, *args, **kwargs)

    @around(TaskExecutor, "_get_action_handler_with_module_context")
    def _(get: Wrapper, executor: Any, *args: Any, **kwargs: Any) -> Any:
        found = get(executor, *args, **kwargs)
        if _trying.get() and found[0]._task._resolved_action not in ONLY_COMPUTING:
            raise NeedsWorker
        return found


def keep_names(names: dict[str, list[str]]) -> None:
    INERT.update({kind: set(found) - BY_CHANCE for kind, found in names.items()})


def install() -> None:
    from ansible import constants
    from ansible.executor.process.worker import WorkerProcess
    from ansible.plugins.strategy import StrategyBase
    from ansible.utils.display import Display

    if constants.DEFAULT_DEBUG:
        return
    _install_guards(attempts := Attempts())

    @around(StrategyBase, "_queue_task")
    def _(queue: Wrapper, strategy: Any, *args: Any) -> None:
        attempts.forks = len(strategy._workers) if hasattr(strategy, "_get_next_task_lockstep") else 0
        queue(strategy, *args)

    @around(StrategyBase, "_wait_on_pending_results")
    def _(wait: Wrapper, strategy: Any, iterator: Any) -> Any:
        attempts.release()
        return wait(strategy, iterator)

    @around(WorkerProcess, "start")
    def _(start: Wrapper, worker: Any) -> None:
        # Verbose lines would be printed twice. A process that has not been started counts as one that has ended.
        if Display().verbosity or not attempts.spares(worker):
            start(worker)
