"""Follows a playbook from inside, to tell afterwards which hosts it is through with.

The recap cannot: a host shows no failure there even if the playbook stopped before its later plays.
"""

import copy
import sys
from collections.abc import Mapping
from typing import Any

from troupe_rte.engine.patching import Wrapper, around
from troupe_rte.engine.protocol import Failure, PlaybookOptions, Problem, Report

LOCALHOST = "localhost"
# The RTE masks a message before it cuts it, so this must be far longer than what is shown.
MAX_MESSAGE_CHARS = 100_000


class Progress:
    def __init__(self, options: PlaybookOptions) -> None:
        self._options = options
        self._report = Report(matched=False)
        self._executor: Any = None
        self._plays_ahead: list[Any] = []
        self._unfinished: set[str] = set()
        self._own_limit: list[str] | None = None
        self._absent: list[str] = []
        self._added: list[str] = []
        self._failures: dict[str, tuple[str, Mapping[str, Any]]] = {}
        self._stats_set: list[tuple[str | None, str, str, Any]] = []

    def install(self) -> None:
        self._follow_plays()
        self._follow_stats()
        self._catch_problems()
        self._follow_added_hosts()
        if self._options["hosts"]:
            self._limit_hosts(self._options["hosts"])

    def note_failure(self, host: str, task: str, result: Mapping[str, Any]) -> None:
        # A loop's items say more than its closing result does.
        if "results" not in result or host not in self._failures:
            self._failures[host] = (task, {key: result.get(key) for key in ("msg", "stderr", "censored")})

    def _follow_plays(self) -> None:
        from ansible.executor.playbook_executor import PlaybookExecutor
        from ansible.executor.task_queue_manager import AnsibleEndPlay, TaskQueueManager
        from ansible.playbook import Playbook

        @around(Playbook, "get_plays")
        def _(get_plays: Wrapper, playbook: Any) -> Any:
            plays = get_plays(playbook)
            self._plays_ahead = list(plays)
            return plays

        @around(PlaybookExecutor, "run")
        def _(run: Wrapper, executor: Any) -> Any:
            self._executor = executor
            result = run(executor)
            if self._options["list_hosts"]:
                wanted = self._hosts_ahead()
                listed = [name for name in executor._inventory.hosts if name in wanted] or sorted(wanted)
                self._report.update(Report(listed=listed, matched=bool(listed)))
                sys.exit(0)
            return result

        @around(PlaybookExecutor, "_get_serialized_batches")
        def _(get_batches: Wrapper, executor: Any, play: Any) -> Any:
            batches = get_batches(executor, play)
            self._plays_ahead.pop(0)
            self._unfinished |= {host.name for batch in batches for host in batch}
            self._report["matched"] |= bool(batches)
            return batches

        @around(TaskQueueManager, "run")
        def _(run: Wrapper, manager: Any, play: Any) -> Any:
            batch = set(manager._inventory._restriction)
            try:
                result = run(manager, play=play)
            except AnsibleEndPlay:
                self._unfinished.clear()
                raise
            if not result & (manager.RUN_FAILED_BREAK_PLAY | manager.RUN_ERROR):
                self._unfinished -= batch
            return result

    def _follow_stats(self) -> None:
        """Ansible counts a task's `ok` right after it stores the task's set_stats data, which tells whose that was."""
        from ansible.executor.stats import AggregateStats

        unowned: list[tuple[str, str, Any]] = []
        storing = False

        for method in ("set_custom_stats", "update_custom_stats"):

            @around(AggregateStats, method)
            def _(store: Wrapper, stats: Any, name: str, value: Any, host: Any = None, method: str = method) -> Any:
                nonlocal storing
                if storing or host is not None:
                    return store(stats, name, value, host)
                unowned.append((method, name, copy.deepcopy(value)))
                storing = True  # One of the two calls the other.
                try:
                    return store(stats, name, value, host)
                finally:
                    storing = False

        @around(AggregateStats, "increment")
        def _(increment: Wrapper, stats: Any, what: str, host: str) -> None:
            self._stats_set += [(host, *call) for call in unowned]
            unowned.clear()
            increment(stats, what, host)

    def _catch_problems(self) -> None:
        from ansible.cli.playbook import PlaybookCLI

        @around(PlaybookCLI, "run")
        def _(run: Wrapper, cli: Any) -> Any:
            try:
                return run(cli)
            except Exception as error:
                self._report["problem"] = _describe(error)
                raise

    def _limit_hosts(self, hosts: list[str]) -> None:
        """By name, since --limit would take a name for a pattern or a group."""
        from ansible.cli import CLI

        @around(CLI, "get_host_list")
        def _(_get_host_list: Wrapper, *arguments: Any) -> None:
            inventory, pattern = arguments[-2:]
            inventory.subset(pattern)
            self._own_limit = inventory._subset
            implicit = [LOCALHOST] if self._options["with_localhost"] and LOCALHOST not in inventory.hosts else []
            known = {*inventory.hosts, LOCALHOST}
            self._absent = [host for host in hosts if host not in known]
            inventory._subset = [host for host in hosts if host in known] + implicit
            if not inventory._subset:
                sys.exit(1)  # An empty limit would mean all hosts.

    def _follow_added_hosts(self) -> None:
        """A host that add_host creates is in no list that was made beforehand, and must not be skipped for that."""
        from ansible.inventory.manager import InventoryManager

        succeeded = set(self._options["succeeded"])

        @around(InventoryManager, "add_dynamic_host")
        def _(add: Wrapper, inventory: Any, *args: Any, **kwargs: Any) -> Any:
            known = len(inventory.hosts)
            answer = add(inventory, *args, **kwargs)
            if len(inventory.hosts) > known:
                self._added.append(name := next(reversed(inventory.hosts)))
                if self._options["hosts"] and name not in succeeded:
                    allowed = not self._own_limit or inventory.hosts[name] in inventory._evaluate_patterns(
                        self._own_limit
                    )
                    inventory._subset += [name] if allowed else []
            return answer

    def _hosts_ahead(self) -> set[str]:
        inventory = self._executor._inventory
        inventory.remove_restriction()
        patterns = ("all" if "{" in str(play.hosts) else play.hosts for play in self._plays_ahead)
        return {host.name for pattern in patterns for host in inventory.get_hosts(pattern)}

    def report(self) -> Report:
        self._report["added"] = self._added
        self._report["absent"] = [host for host in self._absent if host not in self._added]
        manager = self._executor and self._executor._tqm
        if not manager or not manager._stats.processed:
            return self._report
        stats = manager._stats
        unfinished = self._unfinished | self._hosts_ahead() | manager._failed_hosts.keys()
        results = []
        for host in sorted(unfinished | stats.processed.keys()):
            counts = stats.summarize(host)
            counts["failed"] = counts.pop("failures")
            if host in manager._unreachable_hosts:
                result = "unreachable"
            elif host in unfinished:
                result = "failed" if counts["failed"] else "incomplete"
            else:
                result = "ok"
            if result in ("failed", "unreachable") and "failure" not in self._report:
                task, said = self._failures.get(host, ("", {}))
                message = ": ".join(str(part) for part in said.values() if part)[:MAX_MESSAGE_CHARS]
                self._report["failure"] = Failure(host=host, task=str(task), message=message)
            results.append(counts | {"host": host, "result": result})
        succeeded = {result["host"] for result in results if result["result"] == "ok"}
        kept = type(stats)()
        for owner, method, name, value in self._stats_set:
            if owner in succeeded:
                getattr(kept, method)(name, value)
        outputs, if_retried = stats.custom.get("_run", {}), kept.custom.get("_run", {})
        last_set_by = {name: method for _, method, name, _ in self._stats_set}
        self._report["not_aggregated"] = [name for name, method in last_set_by.items() if method == "set_custom_stats"]
        return self._report | Report(results=results, outputs=outputs, outputs_if_retried=if_retried)


def _describe(error: BaseException) -> Problem:
    from ansible._internal._datatag._tags import Origin
    from ansible.errors import AnsibleParserError

    message = str(error)[:MAX_MESSAGE_CHARS]
    source = getattr(error, "obj", None)
    origin = source if isinstance(source, Origin) else Origin.get_tag(source)
    if "no hosts to target" in message:
        reason = "NoHostsMatched"
    elif "parse inventory source" in message:
        reason = "InventoryError"
    elif "no vault secrets" in message.lower():
        reason = "VaultError"
    else:
        reason = "SyntaxError" if isinstance(error, AnsibleParserError) else "PlaybookError"
    if origin and origin.path and origin.line_num:
        message = f"{origin.path}, line {origin.line_num}: {message}"
    return Problem(reason=reason, message=message)
