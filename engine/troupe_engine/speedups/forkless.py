"""Runs a task that is skipped or only computes a value without forking a worker, which costs five times the work.

The worker's own code is tried in Ansible's main process, on copies of the task and its variables. At the first step
that could have a side effect, depend on another host, or load code that is not Ansible's own, the attempt is given up
without a trace, and the task gets its worker after all. Later workers inherit the plugins that the attempt has loaded.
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

from troupe_engine.patches.plugin_names import short_name
from troupe_engine.patches.wrappers import Wrapper, around
from troupe_engine.versions.workers import is_failure, task_context

BUILTIN = "ansible.builtin."
COMPUTING_ACTIONS = {BUILTIN + name for name in ("set_fact", "assert", "debug")}
# Creating one of these plugins has no side effect. `allow_builtin_jinja_plugins` adds Ansible's own filters and tests.
SAFE_PLUGINS: dict[str, set[str]] = {
    "connection": {"ssh", "local", "mitogen_ssh", "mitogen_local"},
    "shell": {"sh"},
    "become": {"sudo", "su"},
}
# These filters draw random numbers, and would draw twice if the attempt were given up.
RANDOM_FILTERS = {"random", "shuffle", "password_hash", "vault"}
# Workers run in parallel, so they are faster for a task that computes much. Attempts stop for a task once they have
# used more CPU time than this per host, beyond a first allowance for loading plugins.
SECONDS_PER_HOST, SECONDS_TO_LOAD = 0.02, 0.2
_trying: ContextVar[bool] = ContextVar("a task is being tried without a worker", default=False)


class NeedsWorker(BaseException):
    """Gives up an attempt. It is not an Exception, so that Ansible does not report it as the task's failure."""


def _give_up(*_: object, **__: object) -> None:
    raise NeedsWorker


def _only_reads(called: Any) -> bool:
    """Whether a function that a template calls is known to change nothing."""
    owner, name = getattr(called, "__self__", None), getattr(called, "__name__", None)
    is_reading = isinstance(owner, str) or (isinstance(owner, dict) and name in ("get", "items", "keys", "values"))
    return is_reading or isinstance(called, Macro) or any(called is one for one in (range, dict, Namespace))


class ForklessRunner:
    """Tries tasks in the main process, and delays their results as workers would."""

    def __init__(self) -> None:
        self._task: str | None = None
        self._seconds_left = 0.0
        self._checked_plugins: set[tuple[str, str]] = set()
        self._held: deque[Callable[[], None] | None] = deque()
        """For each of the latest hosts, the function that sends its result, or None if the host got a worker."""
        self.forks = 0
        """The number of workers. It is 0 with a strategy other than `linear`, which turns attempts off."""

    def release(self, keeping: int = 0) -> None:
        """Sends the held results. With workers, `forks` hosts start a task before any sees another's result of it."""
        while len(self._held) > keeping:
            if send := self._held.popleft():
                send()

    def run_without_fork(self, worker: Any) -> bool:
        """Returns True if the task has run here, so that the worker need not be started."""
        result = self._try(worker) if self.forks else None
        self._held.append(partial(worker._final_q.send_task_result, *result) if result else None)
        self.release(keeping=self.forks)
        return bool(result)

    def check_plugin(self, loader: Any, name: str) -> None:
        """Gives up unless the plugin is safe. This runs before Ansible's loader, which must not be interrupted."""
        kind, name = loader.package.rpartition(".")[2], short_name(name)
        if (kind, name) in self._checked_plugins:
            return
        # Any filter file may define any name, and looking for one loads them all.
        file = "*.py" if kind in ("filter", "test") else f"{name}.py"
        others = (path for path in loader._get_paths() if not _is_installed_with_ansible(path))
        is_safe = kind == "action" or name in SAFE_PLUGINS.get(kind, ())
        if not is_safe or any(glob.glob(file, root_dir=path) for path in others):
            raise NeedsWorker
        self._checked_plugins.add((kind, name))

    def _try(self, worker: Any) -> tuple[Any, ...] | None:
        from ansible.playbook.task_include import TaskInclude

        task, is_first = worker._task, worker._task._uuid != self._task
        if is_first:  # A role may have brought plugins since the last task.
            self._task, self._checked_plugins = task._uuid, set()
            repeats = task.loop is not None or task.loop_with or task.until or task.retries or task.throttle
            self._seconds_left = 0 if repeats or task.delegate_to or task.timeout or task.async_val else SECONDS_TO_LOAD
        action = str(task._resolved_action)
        runs_fully = (
            action in COMPUTING_ACTIONS or isinstance(task, TaskInclude) or (is_first and action.startswith(BUILTIN))
        )
        if self._seconds_left <= 0 or not (runs_fully or task.when):
            return None
        began, worker_copy, sent = time.thread_time(), copy.copy(worker), list[tuple[Any, ...]]()
        worker_copy._task, worker_copy._host = task.copy(exclude_tasks=True), copy.copy(worker._host)
        worker_copy._task_vars = worker._task_vars.copy()
        worker_copy._final_q = SimpleNamespace(send_task_result=lambda *result: sent.append(result))
        if not runs_fully:
            worker_copy._task.post_validate = _give_up  # Ansible calls this only if the task is not skipped.
        with contextlib.suppress(NeedsWorker, Exception), _as_worker(worker_copy):
            worker_copy._run()
        self._seconds_left += SECONDS_PER_HOST - (time.thread_time() - began)
        # A failure is left to a worker, so that its message and traceback are exactly Ansible's.
        return sent[0] if len(sent) == 1 and not is_failure(sent[0][-1]) else None


def _is_installed_with_ansible(folder: str) -> bool:
    import ansible

    return folder.startswith((f"{ansible.__path__[0]}/", f"{ansible.__path__[0]}_mitogen/"))


@contextlib.contextmanager
def _as_worker(worker: Any) -> Iterator[None]:
    """Sets up the context that a worker has. The worker's code replaces stdout and stderr, so it gets a fake `sys`."""
    from ansible.executor.process import worker as module

    context = task_context(worker)
    system, token = module.sys, _trying.set(True)
    module.sys = SimpleNamespace(stdout=io.StringIO(), stderr=io.StringIO())
    try:
        with context:
            yield
    finally:
        module.sys, module.current_worker = system, None
        _trying.reset(token)


def _install_guards(attempts: ForklessRunner) -> None:
    """Wraps each place in Ansible at which an attempt must be given up."""
    from ansible._internal._templating._jinja_bits import AnsibleEnvironment
    from ansible._internal._templating._jinja_plugins import JinjaPluginIntercept
    from ansible.executor.task_executor import TaskExecutor
    from ansible.plugins.loader import PluginLoader
    from ansible.vars.hostvars import HostVars

    @around(AnsibleEnvironment, "call")
    def _(call: Wrapper, environment: Any, context: Any, called: Any, /, *args: Any, **kwargs: Any) -> Any:
        if _trying.get() and not _only_reads(called):  # This could be a lookup, or a list's `append`.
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
        attempts.check_plugin(plugins._plugin_loader, name)
        known, plugins._wrapped_funcs = plugins._wrapped_funcs, dict(plugins._wrapped_funcs)
        try:
            return get(plugins, name)
        finally:
            plugins._wrapped_funcs = known  # A later role may bring its own plugin of that name.

    @around(PluginLoader, "get_with_context")
    def _(get: Wrapper, loader: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if _trying.get() and loader.package.rpartition(".")[2] not in ("filter", "test"):
            attempts.check_plugin(loader, name)
        return get(loader, name, *args, **kwargs)

    @around(TaskExecutor, "_get_action_handler_with_module_context")
    def _(get: Wrapper, executor: Any, *args: Any, **kwargs: Any) -> Any:
        found = get(executor, *args, **kwargs)
        if _trying.get() and found[0]._task._resolved_action not in COMPUTING_ACTIONS:
            raise NeedsWorker
        return found


def allow_builtin_jinja_plugins(names: dict[str, list[str]]) -> None:
    """Takes the names of the filters and tests that come with Ansible and Jinja, by kind."""
    SAFE_PLUGINS.update({kind: set(found) - RANDOM_FILTERS for kind, found in names.items()})


def install() -> None:
    from ansible import constants
    from ansible.executor.process.worker import WorkerProcess
    from ansible.plugins.strategy import StrategyBase
    from ansible.utils.display import Display

    if constants.DEFAULT_DEBUG:
        return
    _install_guards(attempts := ForklessRunner())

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
        # With -v an attempt that is given up would print twice. Ansible takes a worker that never started for ended.
        if Display().verbosity or not attempts.run_without_fork(worker):
            start(worker)
