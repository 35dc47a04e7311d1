"""Builds and saves the checkpoints of hosts and of `run_once` tasks while a playbook runs.

A retry runs only the hosts that did not succeed. With these checkpoints it can still give its tasks the variables and
groups of the other hosts, and it need not run a `run_once` task a second time.
"""

from collections import Counter
from typing import Any, NamedTuple

from troupe_engine.channel import Channel
from troupe_engine.checkpoints.pickling import RunValues, serialize
from troupe_engine.checkpoints.records import HostCheckpoint, Record, RunOnceCheckpoint, to_base64
from troupe_engine.checkpoints.state_changes import NOTIFY_METHOD, VARIABLE_METHODS, StateChange, host_of
from troupe_engine.playbook import tasks
from troupe_engine.playbook.outline import HostBatch
from troupe_engine.protocol import PlaybookUpdate
from troupe_engine.versions.tasks import action_of, registered_names

ACTIONS_THAT_SET_STATE = ("set_fact", "add_host", "group_by")


class RunOnceOccurrence(NamedTuple):
    """One run of a task that runs once for a batch. An include with a loop brings the same task in several times."""

    task: str
    """A digest of the fingerprints of the task and its includes."""
    number: int
    variables: str
    """A digest of the variables from the includes, and how often the task has run with those."""


class CheckpointRecorder:
    def __init__(self, channel: Channel, run_values: RunValues) -> None:
        self._channel, self._run_values = channel, run_values
        self._influenced_by: dict[str, set[str]] = {}
        """Maps each host to the failed hosts that have influenced its variables, in any play so far."""

    def save(self, record: Record) -> None:
        self._channel.send(PlaybookUpdate(checkpoint=to_base64(serialize(record, self._run_values))))

    def begin_batch(self, batch: HostBatch) -> None:
        self._batch = batch
        self._tasks: dict[str, list[tuple[str, list[StateChange]]]] = {host: [] for host in batch.selected}
        self._ran_add_host: set[str] = set()
        self._acted_on_failure: dict[str, dict[str, str]] = {}
        self._occurrences: Counter[str] = Counter()

    def begin_task(self, host: str, task: Any, fingerprint: str, *, for_all: bool) -> None:
        """`for_all` says that the host runs this task on behalf of its whole batch."""
        for one in self._tasks if for_all else [host]:
            self._tasks[one].append((fingerprint, []))
        if action_of(task) == "add_host":
            self._ran_add_host.add(host)

    def add_changes(self, host: str, changes: list[StateChange], *, for_all: bool) -> None:
        """Adds the changes to the latest task of the host that ran it, or of the host that each change is for."""
        for change in changes:
            target = host_of(change) if for_all or change[0] == "add_dynamic_group" else None
            steps = self._tasks.get(target or host) or self._tasks.get(host)
            if steps and change[0] != NOTIFY_METHOD:
                steps[-1][1].append(change)

    def add_influence(self, host: str, task: Any, failed_hosts: set[str]) -> None:
        """Records that the task read something which would have been different had `failed_hosts` not failed."""
        if action_of(task) in ACTIONS_THAT_SET_STATE:
            self._influenced_by[host] = self._influenced_by.get(host, set()) | failed_hosts
        elif action_of(task) not in tasks.HARMLESS_ACTIONS:
            earlier = self._acted_on_failure.get(host, {})
            self._acted_on_failure[host] = dict.fromkeys(failed_hosts, str(task.get_name())) | earlier

    def save_host(self, host: str) -> None:
        """Saves the checkpoint of a host that has finished the play."""
        checkpoint = HostCheckpoint(
            kind="lesson",
            play=self._batch.play.key,
            host=host,
            steps=self._tasks.get(host, []),
            without=self._influenced_by.get(host, set()),
            adds_hosts=host in self._ran_add_host,
            acted_without=self._acted_on_failure.get(host, {}),
        )
        self.save(checkpoint)

    def count_occurrence(self, task: Any) -> RunOnceOccurrence:
        key = tasks.digest([tasks.fingerprint_of(one) for one in (task, *tasks.includes_of(task))])
        variables = tasks.digest(task.get_include_params())
        self._occurrences.update((key, key + variables))
        return RunOnceOccurrence(key, self._occurrences[key], f"{variables} {self._occurrences[key + variables]}")

    def save_run_once(
        self,
        occurrence: RunOnceOccurrence,
        host: str,
        task: Any,
        changes: list[StateChange],
        failed_hosts: set[str],
        *,
        skipped: bool,
    ) -> None:
        """Ansible copies such a task's variables to every host of the batch, unless it delegates them to one host."""
        for_all, for_host, action = [], [], action_of(task)
        for change in changes:
            method, arguments, _ = change
            is_registered = method == "set_nonpersistent_facts" and set(arguments[1]) <= registered_names(task)
            if not (method in VARIABLE_METHODS and (is_registered or not task.delegate_facts)):
                for_host.append(change)
            elif host_of(change) == host:  # One copy stands for those of the other hosts.
                for_all.append(change)
            elif host_of(change) not in self._batch.selected:
                for_host.append(change)
        checkpoint = RunOnceCheckpoint(
            kind="once",
            play=self._batch.play.key,
            step=occurrence.task,
            occurrence=(occurrence.number, occurrence.variables),
            skipped=skipped,
            host=host,
            batch=None if self._batch.is_only_batch else set(self._batch.hosts),
            for_all=for_all,
            for_host=for_host,
            without=failed_hosts,
            ends=action if action in ("end_play", "end_batch") and not skipped else None,
        )
        self.save(checkpoint)
