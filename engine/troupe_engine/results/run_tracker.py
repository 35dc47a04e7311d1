"""Works out each host's result as a playbook goes through its plays and batches.

A host is `ok` as soon as no later play can match it, so that its result stands even if the run is then cut off. To know
that, the tracker forecasts the hosts of the plays to come, and does so again whenever a task changes the inventory.
"""

from collections.abc import Iterable
from typing import Any

from troupe_core import MAX_HOSTS, MAX_NAME_CHARS
from troupe_core.api.states import Reason, Result
from troupe_core.runtime.errors import PermanentError
from troupe_engine.channel import Channel
from troupe_engine.checkpoints.change_log import ChangeLog, StartEntry
from troupe_engine.checkpoints.change_recorder import ChangeRecorder
from troupe_engine.checkpoints.failed_host_reads import FailedHostReads
from troupe_engine.checkpoints.files import WrittenFiles
from troupe_engine.checkpoints.notifications import NotificationTracker
from troupe_engine.checkpoints.pickling import RunValues
from troupe_engine.checkpoints.recorder import CheckpointRecorder
from troupe_engine.checkpoints.records import FilesCheckpoint
from troupe_engine.checkpoints.state_changes import Mask, StateRecorder
from troupe_engine.playbook.outline import HostBatch, Play, PlaybookOutline
from troupe_engine.protocol import PlaybookOptions, PlaybookUpdate, ResumePoint
from troupe_engine.results.host_results import FAILURES, HostResults
from troupe_engine.versions.tasks import peek_next_task
from troupe_engine.versions.variables import added_host_name


class RunTracker:
    """Tracks a whole run, and tells the recorders of checkpoints about it. `PartialRunTracker` extends this class."""

    def __init__(self, options: PlaybookOptions, channel: Channel, outline: PlaybookOutline, mask: Mask) -> None:
        self.channel, self.outline, self.queue_manager = channel, outline, outline.queue_manager
        self.results = HostResults(channel, self.queue_manager._stats)
        self.state = StateRecorder(self.queue_manager, self._on_inventory_change, mask)
        run_values = RunValues.of(options["workspace"], outline.variables)
        self.checkpoints = CheckpointRecorder(channel, run_values)
        self._files = WrittenFiles(options["workspace"])
        self._create_recorders(ChangeLog(channel, options, run_values))
        self.play = outline.plays[0]
        self.batch: HostBatch | None = None
        self.has_matched_a_host = False
        self._play_has_one_batch = False
        self._remaining_in_play: set[str] = set()
        self._in_later_plays: set[str] = set()
        self._any_host_may_get_more_plays = self._is_forecast_stale = False
        self._initial_groups = {name for name, group in outline.inventory.groups.items() if group.get_hosts()}
        self._known_hosts = set(outline.inventory.hosts)
        outline.clear_cache()

    def _create_recorders(self, log: ChangeLog) -> None:
        self.reads = FailedHostReads(self.outline.summarize_variables, self.outline.variables)
        self.changes = ChangeRecorder(log, self.state, NotificationTracker(log))
        log.begin(StartEntry(what="start", hosts=None, unrecorded={}, is_first=True))

    def _select_hosts(self, play: Play, hosts: list[str]) -> list[str]:
        """Returns those of the play's hosts that really run. A whole run takes them all."""
        return hosts

    def _on_inventory_change(self, method: str, argument: Any) -> None:
        self.outline.clear_cache()
        if method == "add_dynamic_group":
            # `group_by` moves only the host that it runs on. The forecast is made again before that host can be `ok`.
            self.reads.regrouped_hosts.add(argument)
            self.reads.dynamic_groups = self.outline.inventory.groups.keys() - self._initial_groups
            return
        self._is_forecast_stale = True
        if method == "refresh_inventory":
            self._known_hosts.update(self.outline.inventory.hosts)
        elif (name := added_host_name(argument)) not in self._known_hosts:
            self._known_hosts.add(name)
            self.channel.send(PlaybookUpdate(added=name))

    def refresh_forecast(self) -> None:
        if self._is_forecast_stale:
            self._forecast_hosts()

    def _forecast_hosts(self) -> None:
        self._is_forecast_stale = False
        later = self.outline.plays[self.play.number + 1 :]
        selected = (self._select_hosts(play, self.outline.hosts(play) or []) for play in later)
        self._in_later_plays = set().union(*selected)
        self._any_host_may_get_more_plays = self._may_gain_hosts(later)
        new = (self._remaining_in_play | self._in_later_plays) - self.results.rows.keys()
        check_host_limits(new, len(self.results.rows) + len(new))
        for host in sorted(new):
            self.results.edit(host)
        for host in self.results.hosts_with(Result.PENDING, Result.OK):
            self._update_result(host)

    def _may_gain_hosts(self, plays: list[Play]) -> bool:
        return any(self.outline.may_gain_hosts(play, self.play.number) for play in plays)

    def _update_result(self, host: str) -> None:
        """Decides between `ok` and `pending` for a host that is not in a play at the moment."""
        row = self.results.rows[host]
        has_more = host in self._remaining_in_play or host in self._in_later_plays or self._any_host_may_get_more_plays
        result = Result.PENDING if has_more or not row.matched or self._is_unfinished(host) else Result.OK
        if row.result != result:
            self.results.edit(host).result = result
            if result == Result.OK:
                self.changes.finish_host(host)

    def _is_unfinished(self, host: str) -> bool:
        row = self.results.rows[host]
        return bool(row.position or row.missed_a_play)

    def _has_failed(self, host: str) -> bool:
        return host in self.queue_manager._failed_hosts or host in self.queue_manager._unreachable_hosts

    def begin_play(self, ansible_play: Any, batches: list[list[str]]) -> None:
        self.play = play = next(play for play in self.outline.plays if play.source is ansible_play)
        hosts = [host for batch in batches for host in batch]
        self.outline.set_hosts(play, hosts)
        self.has_matched_a_host |= bool(hosts)
        self._play_has_one_batch = len(batches) == 1
        self._remaining_in_play = set(self._select_hosts(play, hosts))
        self._forecast_hosts()
        self.reads.play_has_failed_host = not self.reads.failed_hosts.isdisjoint(hosts)

    def begin_batch(self, hosts: list[str]) -> HostBatch:
        selected = self._select_hosts(self.play, hosts)
        self.batch = batch = HostBatch(self.play, hosts, selected, is_only_batch=self._play_has_one_batch)
        for host in self.results.rows.keys() & hosts:
            self.results.rows[host].matched = True
        self._prepare_batch(batch)
        for host in selected:
            if self._has_failed(host):
                self.results.edit(host).missed_a_play = True
            else:
                self._start_host(host)
        if selected:
            # Otherwise, if the RTE were killed now, a host that a task has changed could be reported as untouched.
            self.results.send(durably=True)
        return batch

    def _prepare_batch(self, batch: HostBatch) -> None:
        self.checkpoints.begin_batch(batch)
        self.changes.begin_batch(batch)

    def _start_host(self, host: str) -> None:
        row = self.results.edit(host)
        row.result, row.position = Result.RUNNING, ResumePoint(play=self.play.key, step=None)
        row.message = row.path = None

    def finish_play(self, host: str) -> None:
        """Records that the host has had all of the current play."""
        self.checkpoints.save_host(host)
        self._remaining_in_play.discard(host)
        self.changes.finish_play(host)
        row = self.results.edit(host)
        if row.result in FAILURES:  # `clear_host_errors` has let the host go on.
            row.message = row.path = None
            self.reads.failed_hosts.discard(host)
        row.result, row.position, row.matched = Result.PENDING, None, True
        row.is_in_task = row.missed_a_play = False
        self._update_result(host)

    def end_batch(self, *, ends_play: bool) -> None:
        """`ends_play` says that `meta: end_play` has also ended the play for the hosts of later batches."""
        assert self.batch
        self.refresh_forecast()
        # The queue manager's own list of failed hosts may have some that a `rescue` has since brought back.
        failed = self.batch.iterator.get_failed_hosts() if self.batch.selected else {}
        for host in self.batch.selected:
            row = self.results.edit(host)
            if host in failed or host in self.queue_manager._unreachable_hosts or self._was_stopped(host):
                row.is_in_task = False
                row.result = Result.PENDING if row.result == Result.RUNNING else row.result
                self._remaining_in_play.discard(host)
                self.reads.failed_hosts.add(host)
            elif host in self._remaining_in_play or row.position:
                self.finish_play(host)
        for host in sorted(self._remaining_in_play) if ends_play else ():
            if not self._has_failed(host):
                self._skip_play(host)
        # After the playbook's last batch the files matter only to a retry, and so only if a host has failed.
        if self.batch.selected and (self.reads.failed_hosts or not self._has_reached_end()):
            self.save_new_files()
        if self.reads.failed_hosts:
            self.reads.start_watching()
        self.results.send()
        self.batch = None

    def _was_stopped(self, host: str) -> bool:
        """Whether the batch has ended while the host had tasks left, as it may when another host's failure is fatal."""
        assert self.batch
        iterator, found = self.batch.iterator, self.outline.inventory.get_host(host)
        if not (self.queue_manager._failed_hosts and found and host in iterator.host_states):
            return False
        return peek_next_task(iterator, found)[1] is not None

    def _skip_play(self, host: str) -> None:
        self.finish_play(host)

    def _has_reached_end(self) -> bool:
        return self.play is self.outline.plays[-1] and not self._remaining_in_play

    def save_new_files(self) -> None:
        # A large artifact prevents a retry only if a later play or batch could read it.
        is_last_batch = self.play is self.outline.plays[-1] and self._play_has_one_batch
        if files := self._files.collect(are_artifacts_optional=is_last_batch):
            self._save_files(files)

    def _save_files(self, files: FilesCheckpoint) -> None:
        self.checkpoints.save(files)

    def close(self, *, succeeded: bool) -> None:
        """Gives the hosts that are still `pending` their final result, where the end of the playbook decides it."""
        reached_end = self._has_reached_end()
        for host in self.results.hosts_with(Result.PENDING):
            self.results.edit(host)
            if succeeded or reached_end:
                self._close_host(host, succeeded=succeeded, reached_end=reached_end)

    def _close_host(self, host: str, *, succeeded: bool, reached_end: bool) -> None:
        row = self.results.rows[host]
        if not reached_end:  # Ansible has stopped early with exit code 0, so the playbook meant to skip the rest.
            row.result = Result.OK
        elif not row.matched:
            self.results.remove(host)
        elif succeeded or not self._is_unfinished(host):
            row.result = Result.OK
            self.changes.finish_host(host)


def check_host_limits(new_hosts: Iterable[str], total: int) -> None:
    """Fails the Job if it has too many hosts, or a host whose name the database cannot store."""
    if total > MAX_HOSTS:
        raise PermanentError(Reason.TOO_MANY_HOSTS, f"a Job may have at most {MAX_HOSTS} hosts")
    if bad := next((host for host in new_hosts if len(host) > MAX_NAME_CHARS or not _is_storable(host)), None):
        limits = f"over {MAX_NAME_CHARS} characters, or has a NUL or a byte that is not UTF-8"
        raise PermanentError(Reason.INVENTORY_ERROR, f"the name of the host {bad[:60]!a} is {limits}")


def _is_storable(name: str) -> bool:
    return "\0" not in name and name.encode(errors="replace").decode() == name
