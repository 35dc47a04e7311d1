"""Works out each host's result in a slice, a retry or a rerun, which run only some hosts and replay the others.

Beyond the rules of a whole run, a host here is `ok` only once it has got past the point where it stopped before, and
has had the handlers that earlier runs left pending. Otherwise it ends as `incomplete`, with the reason in its message.
"""

from typing import Any

from troupe_core.api.states import Result
from troupe_engine.channel import Channel
from troupe_engine.checkpoints.change_log import ChangeLog
from troupe_engine.checkpoints.pickling import RunValues
from troupe_engine.checkpoints.records import FilesCheckpoint
from troupe_engine.checkpoints.state_changes import Mask
from troupe_engine.partial_runs.change_replayer import ChangeReplayer
from troupe_engine.partial_runs.checked_reads import CheckedReads
from troupe_engine.partial_runs.checks import PartialRunChecks
from troupe_engine.partial_runs.earlier_changes import EarlierChanges
from troupe_engine.partial_runs.host_selection import HostSelection
from troupe_engine.partial_runs.lost_changes import LostChanges
from troupe_engine.partial_runs.replay import BatchReplay
from troupe_engine.partial_runs.saved_state import SavedState
from troupe_engine.playbook.outline import HostBatch, Play, PlaybookOutline
from troupe_engine.protocol import PlaybookOptions, ResumePoint
from troupe_engine.results.run_tracker import RunTracker
from troupe_engine.versions.variables import added_host_name


class PartialRunTracker(RunTracker):
    reads: CheckedReads
    changes: ChangeReplayer
    replay: BatchReplay

    def __init__(self, options: PlaybookOptions, channel: Channel, outline: PlaybookOutline, mask: Mask) -> None:
        partial, workspace = options["partial_run"], options["workspace"]
        self._plans_slices = partial["plans_slices"]
        run_values = RunValues.of(workspace, outline.variables)
        self.saved = SavedState.load(partial["checkpoints"], run_values, is_partly_lost=partial["checkpoints_lost"])
        self.saved.restore_files(workspace)
        self.selection = selection = HostSelection(partial["scope"], self.saved, outline)
        self.checks = PartialRunChecks(outline, selection, self.saved, partial["slicing"])
        super().__init__(options, channel, outline, mask)
        self.hosts_left_to_slices: set[str] | None = None
        """Is set in the first run of a sliced Job, once it has divided the hosts."""
        self._incomplete_reasons = {
            host: f"the task '{task}' ran on {checkpoint['host']}, and what it did depended on this host's failure"
            for checkpoint in self.saved.hosts.values()
            if checkpoint["host"] not in selection.resume_points
            for host, task in checkpoint["acted_without"].items()
        }
        """For the failed hosts that a retry cannot make up for, because it does not run that other host again."""
        plays = {play.key for play in outline.plays}
        for host in partial["scope"]["hosts"] if partial["scope"] else ():
            point = selection.resume_points.get(host)
            self.results.edit(host).resume_point = point if point and point["play"] in plays else None
        # Perhaps no play matches such a host any more, and then it still needs a row that says what it lacks.
        if selection.selects_all and (waiting := self.changes.hosts_with_pending_handlers()):
            for host in waiting.intersection(outline.matching(["all"]) or ()):
                self.results.edit(host)

    def _create_recorders(self, log: ChangeLog) -> None:
        earlier = EarlierChanges(self.saved.change_log)
        lost = LostChanges(earlier, self.selection, self.outline.plays, checkpoints_lost=self.saved.is_partly_lost)
        self.reads = self.checks.reads
        self.changes = ChangeReplayer(log, self.state, self.reads, lost)
        log.begin(lost.start_entry(plans_slices=self._plans_slices))

    def _select_hosts(self, play: Play, hosts: list[str]) -> list[str]:
        return self.selection.select(play, hosts)

    def _on_inventory_change(self, method: str, argument: Any) -> None:
        super()._on_inventory_change(method, argument)
        if method == "add_dynamic_group":
            self.reads.groups_are_partial |= bool(self.reads.unknown_hosts) or self.selection.is_one_of_several_slices
        elif method == "refresh_inventory":  # The playbook itself asks for the new hosts.
            self.selection.hosts_added_since_first_run.clear()
        else:
            self.selection.hosts_added_since_first_run.discard(added_host_name(argument))

    def _may_gain_hosts(self, plays: list[Play]) -> bool:
        """One slice of several is refused if a task adds hosts."""
        return not self.selection.is_one_of_several_slices and super()._may_gain_hosts(plays)

    def _is_unfinished(self, host: str) -> bool:
        if super()._is_unfinished(host) or host in self._incomplete_reasons:
            return True
        return bool(self.results.rows[host].resume_point or self.changes.incomplete_reason(host))

    def _clear_resume_point(self, host: str) -> None:
        """Records that the host no longer has to get the current play, if that is where it had stopped."""
        if (point := self.results.rows[host].resume_point) and point["play"] == self.play.key:
            self.results.edit(host).resume_point = None

    def _release_regrouped_hosts(self) -> None:
        """`group_by` may have put a host into other groups this time, which need not get the play where it stopped."""
        if not self.saved.is_partly_lost:
            for host in self.reads.regrouped_hosts & self.selection.resume_points.keys():
                self._clear_resume_point(host)

    def begin_play(self, ansible_play: Any, batches: list[list[str]]) -> None:
        self._release_regrouped_hosts()
        super().begin_play(ansible_play, batches)
        if self.play.number == 0:
            self.checks.check_start()
        self.checks.check_play(self.play, [host for batch in batches for host in batch])

    def _prepare_batch(self, batch: HostBatch) -> None:
        checkpoints = (self.selection.checkpoint_to_replay(host, self.play) for host in batch.hosts)
        self.replay = BatchReplay(batch, list(filter(None, checkpoints)), self.state)
        self.batch_has_fatal_failure = False
        self.checks.begin_batch(batch)
        super()._prepare_batch(batch)
        for host in self.results.rows.keys() & batch.hosts:
            if host not in batch.selected and self.results.rows[host].result == Result.PENDING:
                self._update_result(host)

    def _start_host(self, host: str) -> None:
        super()._start_host(host)
        point = self.results.rows[host].resume_point
        # Without checkpoints the failed task could be skipped for lack of a variable, so the host must really run it.
        if not (self.saved.is_partly_lost and point and point["step"]):
            self._clear_resume_point(host)

    def finish_play(self, host: str) -> None:
        super().finish_play(host)
        if self.changes.incomplete_reason(host, self.play.key):  # A later run must give the host this play again.
            row = self.results.edit(host)
            row.resume_point = row.resume_point or ResumePoint(play=self.play.key, step=None)

    def end_batch(self, *, ends_play: bool) -> None:
        self.replay.advance()
        super().end_batch(ends_play=ends_play)
        self.checks.check_reads(self.play)

    def _skip_play(self, host: str) -> None:
        self._clear_resume_point(host)
        super()._skip_play(host)

    def _save_files(self, files: FilesCheckpoint) -> None:
        self.checks.check_written_files(self.play, files, plans_slices=self._plans_slices)
        super()._save_files(files)

    def close(self, *, succeeded: bool) -> None:
        self._release_regrouped_hosts()
        super().close(succeeded=succeeded)

    def _has_reached_end(self) -> bool:
        return self.hosts_left_to_slices is not None or super()._has_reached_end()

    def _close_host(self, host: str, *, succeeded: bool, reached_end: bool) -> None:
        if host in (self.hosts_left_to_slices or ()):
            return
        row = self.results.rows[host]
        if succeeded and (row.matched or not row.resume_point) and (reason := self.changes.incomplete_reason(host)):
            row.result, row.message = Result.INCOMPLETE, f"{reason}; check the host"
            self.changes.finish_host(host, is_incomplete=True)
        elif reached_end and not row.matched and (row.resume_point or self._must_be_matched(host)):
            is_present = host in self.outline.inventory.hosts
            row.result = Result.INCOMPLETE if is_present else Result.UNREACHABLE
            row.message = "no play matches it any more" if is_present else "no longer in the inventory"
        elif reached_end and row.matched and succeeded and (reason := self._why_not_made_up_for(host)):
            row.result, row.message = Result.INCOMPLETE, reason
        else:
            super()._close_host(host, succeeded=succeeded, reached_end=reached_end)

    def _must_be_matched(self, host: str) -> bool:
        """A host that a play matched at the start may have been moved out by the playbook itself, which is no error."""
        may_have_moved = host in self.selection.matched_at_start and not self.selection.is_one_of_several_slices
        return host in self.selection.assigned and not may_have_moved

    def _why_not_made_up_for(self, host: str) -> str | None:
        """Says why this run has not made up for the host's earlier failure, although the playbook has succeeded."""
        if host in self._incomplete_reasons:
            return f"{self._incomplete_reasons[host]}; run the whole Job again"
        if point := self.results.rows[host].resume_point:
            what = "the task that had failed in" if point["step"] and self.saved.is_partly_lost else "the rest of"
            return f"it did not get {what} the play '{point['play']}'"
        return None
