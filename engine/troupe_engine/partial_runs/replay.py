"""Sets again the variables, groups and outputs that hosts set in an earlier run, without running their tasks.

A retry leaves the hosts that succeeded out of each batch, but its tasks may read their variables through `hostvars`.
"""

from typing import Any

from troupe_engine.checkpoints import state_changes
from troupe_engine.checkpoints.records import HostCheckpoint, RunOnceCheckpoint
from troupe_engine.playbook.outline import HostBatch
from troupe_engine.results import facts
from troupe_engine.versions.variables import cached_facts, grouped_host_argument


def apply_change(state: state_changes.StateRecorder, change: state_changes.StateChange) -> None:
    """Repeats a recorded call of one of Ansible's methods."""
    method, arguments, named = change
    if method == state_changes.UNDER_NO_LOG:
        return state.mask_output(*arguments)
    owner: Any = state.owners[method]
    arguments = state_changes.copy_arguments(method, arguments)
    if method == "add_dynamic_group":
        if not (host := owner.get_host(arguments[0])):
            return
        arguments = grouped_host_argument(host), *arguments[1:]
    getattr(owner, method)(*arguments, **named)


def apply_keeping_facts(state: state_changes.StateRecorder, change: state_changes.StateChange) -> None:
    """An earlier run's facts must not replace those that this run has gathered, or those in the fact cache."""
    method, arguments, named = change
    if method == "set_host_facts" and (gathered := cached_facts(state.owners[method], host := arguments[0])):
        arguments = host, {name: value for name, value in arguments[1].items() if name not in gathered}
    with facts.without_storing():
        apply_change(state, (method, arguments, named))


class BatchReplay:
    """Moves the hosts that are left out of a batch along with those that run.

    Each change is made at the task that first made it, so a template sees the values that it would in a whole run.
    """

    def __init__(self, batch: HostBatch, checkpoints: list[HostCheckpoint], state: state_changes.StateRecorder) -> None:
        self._batch, self._state = batch, state
        self._replayed_hosts = {checkpoint["host"] for checkpoint in checkpoints}
        self._remaining = [list(checkpoint["steps"]) for checkpoint in checkpoints]
        self._reached: tuple[str, bool] | None = None

    def advance(self, fingerprint: str | None = None, *, including_task: bool = False) -> None:
        """Replays each host up to the task with this fingerprint. A host that never had it goes to the play's end."""
        if fingerprint and self._reached in ((fingerprint, including_task), (fingerprint, True)):
            return
        self._reached = (fingerprint or "", including_task)
        self._state.is_recording = False  # These changes already have a checkpoint.
        try:
            with facts.without_storing():
                for tasks in self._remaining:
                    found = (index + including_task for index, (its, _) in enumerate(tasks) if its == fingerprint)
                    end = next(found, len(tasks))
                    for change in (change for _, changes in tasks[:end] for change in changes):
                        apply_change(self._state, change)
                    # The task stays in the list as a marker, since slower hosts of this run may yet come to it.
                    tasks[:end] = [(fingerprint, [])] if including_task and fingerprint and end else []
        finally:
            self._state.is_recording = True

    def apply_run_once(self, checkpoint: RunOnceCheckpoint, hosts: list[str]) -> None:
        """Gives the hosts the result of a `run_once` task, in place of running the task again."""
        for method, arguments, named in checkpoint["for_all"]:
            for host in hosts:
                apply_change(self._state, (method, (host, *arguments[1:]), named))
        # If the host that ran the task is replayed, its own checkpoint has these changes.
        for change in checkpoint["for_host"] if checkpoint["host"] not in self._replayed_hosts else ():
            if change[0] != state_changes.NOTIFY_METHOD or state_changes.host_of(change) in self._batch.selected:
                apply_change(self._state, change)
