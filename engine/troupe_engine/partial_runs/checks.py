"""The rules that refuse a slice, a retry or a rerun while it runs, as soon as it could differ from a whole run.

`slicing` refuses what can be seen before any slice starts. The rules here catch the rest, and decide whether the saved
result of a `run_once` task may stand in for running it again.
"""

from typing import Any

from troupe_core.values.phrases import and_more
from troupe_engine.checkpoints.recorder import RunOnceOccurrence
from troupe_engine.checkpoints.records import FilesCheckpoint, RunOnceCheckpoint
from troupe_engine.partial_runs.checked_reads import CheckedReads
from troupe_engine.partial_runs.errors import FILES_TOO_LARGE, IncompleteError, NotSliceableError
from troupe_engine.partial_runs.host_selection import HostSelection
from troupe_engine.partial_runs.saved_state import SavedState
from troupe_engine.partial_runs.slicing import is_local, why_task_cannot_be_sliced
from troupe_engine.playbook.outline import HostBatch, Play, PlaybookOutline, VariableSummary, has_group_by_before
from troupe_engine.playbook.tasks import HARMLESS_ACTIONS, TASK_INCLUDES
from troupe_engine.protocol import Slicing
from troupe_engine.versions.installed import RELEASE
from troupe_engine.versions.tasks import action_of

# These tasks shape a host's way through the play, so a host that starts over must run them itself.
CONTROL_FLOW_ACTIONS = ("add_host", "end_play", "end_batch", *TASK_INCLUDES)


def _name_some(hosts: set[str]) -> str:
    return and_more(min(hosts), len(hosts))


def _index_in(batch: HostBatch, host: str) -> int:
    return batch.hosts.index(host) if host in batch.hosts else len(batch.hosts)


def _is_in_rescue(batch: HostBatch, host: str) -> bool:
    state = batch.iterator.get_state_for_host(host)
    while state and state.run_state.name != "RESCUE":
        state = state.tasks_child_state or state.always_child_state
    return bool(state)


def _refuse_unless_harmless(task: Any) -> None:
    if action_of(task) not in HARMLESS_ACTIONS:
        raise IncompleteError(f"it is no longer known whether the run_once task '{task.get_name()}' has run")


class PartialRunChecks:
    """Each `check_` method raises `IncompleteError` or `NotSliceableError` to refuse the run."""

    def __init__(
        self, outline: PlaybookOutline, selection: HostSelection, saved: SavedState, slicing: Slicing | None
    ) -> None:
        self._outline, self._selection, self._saved, self._slicing = outline, selection, saved, slicing
        self.reads = CheckedReads(self._summarize_variables, outline.variables)
        # A play or a batch is split if some of its hosts get it in another run, of which this run has no checkpoints.
        self._play_is_split = self._batch_is_split = self._follows_partial_group_by = False

    def _summarize_variables(self) -> VariableSummary:
        """The summary from a sliced Job's first run is better than a new one, because it also covers includes."""
        return self._saved.slicing["outline"] if self._saved.slicing else self._outline.summarize_variables()

    def check_start(self) -> None:
        selection = self._selection
        if version := self._saved.other_version:
            raise IncompleteError(f"an earlier run saved its state with ansible-core {version}, and this is {RELEASE}")
        if path := self._saved.missing_file():
            raise IncompleteError(f"an earlier run wrote {path}, and {FILES_TOO_LARGE}")
        if selection.selects_all or selection.is_one_of_several_slices:
            return
        for play in self._outline.plays[selection.first_play :]:
            hosts = self._outline.hosts(play) or []
            for checkpoint in filter(None, (selection.checkpoint_to_replay(host, play) for host in hosts)):
                if checkpoint["adds_hosts"] and (failed := checkpoint["without"] & selection.assigned - set(hosts)):
                    raise IncompleteError(f"the play '{play.key}' added hosts when {_name_some(failed)} had failed")
            if self._saved.is_partly_lost or any(selection.is_state_unknown(host, play) for host in hosts):
                self._check_play_without_checkpoints(play)

    def _check_play_without_checkpoints(self, play: Play) -> None:
        for batch in self._outline.batches(play):
            has_unknown = any(self._selection.is_state_unknown(host, play) for host in batch)
            has_selected = any(self._selection.selects(host, play) for host in batch)
            for task in self._outline.tasks(play) if has_unknown or has_selected else ():
                if has_unknown and action_of(task) == "add_host":
                    raise IncompleteError(f"the hosts that the play '{play.key}' has added are no longer known")
                if has_selected and task.run_once and (has_unknown or self._saved.is_partly_lost):
                    _refuse_unless_harmless(task)

    def check_play(self, play: Play, hosts: list[str]) -> None:
        selection, plan, reads = self._selection, self._saved.slicing, self.reads
        if selection.selects_all:
            return
        planned = plan["patterns"].get(play.key) if plan and selection.is_one_of_several_slices else None
        if planned is not None and planned != self._outline.pattern(play):
            raise NotSliceableError(play, "its hosts are not those that were listed beforehand")
        if reads.unknown_hosts:
            reads.groups_are_partial |= has_group_by_before(self._summarize_variables(), play)
        reads.groups_are_partial |= selection.is_one_of_several_slices and bool(reads.regrouped_hosts)
        self._follows_partial_group_by = reads.groups_are_partial and not is_local(hosts)
        self._play_is_split = any(selection.is_state_unknown(host, play) for host in hosts)

    def begin_batch(self, batch: HostBatch) -> None:
        selection = self._selection
        if selection.selects_all:
            return
        unknown = {host for host in batch.hosts if selection.is_state_unknown(host, batch.play)}
        # A checkpoint is stale if its variables depended on the failure of a host that this run tries again.
        checkpoints = filter(None, (selection.checkpoint_to_replay(host, batch.play) for host in batch.hosts))
        stale = {one["host"] for one in checkpoints if one["without"] & selection.assigned}
        self.reads.unknown_hosts |= unknown | stale
        self._batch_is_split = bool(unknown) or self._follows_partial_group_by
        if self.reads.unknown_hosts or selection.is_one_of_several_slices:
            self.reads.start_watching()

    def check_task(self, play: Play, task: Any) -> None:
        if self._selection.is_one_of_several_slices and self._slicing and not task.implicit:
            play_is_split = self._play_is_split or self._follows_partial_group_by
            if cause := why_task_cannot_be_sliced(
                task, self._slicing, batch_is_split=self._batch_is_split, play_is_split=play_is_split
            ):
                raise NotSliceableError(play, cause)

    def reusable_result(
        self, batch: HostBatch, host: str, occurrence: RunOnceOccurrence, task: Any
    ) -> RunOnceCheckpoint | None:
        """Returns the saved result of a task that runs once for a batch, or None if the task is to run now."""
        action, name = action_of(task), task.get_name()
        results = self._saved.run_once_results(batch.play.key, occurrence.task, set(batch.hosts))
        result = next((one for one in results if one["occurrence"][1] == occurrence.variables), None)
        is_repeatable = action in HARMLESS_ACTIONS or action.startswith("include_")
        if result is None:
            if is_repeatable:
                return None
            if any(one["occurrence"][0] == occurrence.number and not one["skipped"] for one in results):
                raise IncompleteError(f"the run_once task '{name}' has run, with other variables from its include")
            if task.run_once and (self._batch_is_split or self._saved.is_partly_lost):
                _refuse_unless_harmless(task)
            return None
        starts_over = result["host"] in batch.selected
        # The batch's first host evaluates `when`. If that host had failed, a later one skipped the task in its place.
        if result["skipped"] and (starts_over or _index_in(batch, host) < _index_in(batch, result["host"])):
            return None
        if failed := result["without"] & self._selection.assigned:
            if is_repeatable or result["skipped"]:
                return None
            cause = f"what it did depended on the failure of {_name_some(failed)}"
            raise IncompleteError(f"the run_once task '{name}' has run, and {cause}")
        # In a `rescue` the task answers a new failure, so it runs again too.
        return None if starts_over and (action in CONTROL_FLOW_ACTIONS or _is_in_rescue(batch, host)) else result

    def check_added_host(self, host: str) -> None:
        if host in self._selection.succeeded and host not in self._selection.hosts_with_checkpoints:
            raise IncompleteError(f"a task adds {host} to a group, and it is no longer known which plays it has had")

    def check_reads(self, play: Play) -> None:
        if not (refusal := self.reads.first_refusal()):
            return
        if self._selection.is_one_of_several_slices:
            raise NotSliceableError(play, f"a task {refusal}")
        raise IncompleteError(f"a task of the play '{play.key}' {refusal}")

    def check_written_files(self, play: Play, files: FilesCheckpoint, *, plans_slices: bool) -> None:
        """Slices get the files of the run that planned them, but a later play on localhost gets none of the slices'."""
        if plans_slices and files["lost"]:
            advice = "do that in the next play, with delegate_to: localhost"
            raise NotSliceableError(play, f"it wrote {files['lost']}, and {FILES_TOO_LARGE}; {advice}")
        if self._selection.is_one_of_several_slices and not is_local(self._outline.hosts(play)):
            for later in self._outline.plays[play.number + 1 :]:
                if self._outline.hosts(later) and is_local(self._outline.hosts(later)):
                    raise NotSliceableError(later, f"it would lack the files that the play '{play.key}' writes")
