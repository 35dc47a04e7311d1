"""The course of one run: plays, batches and tasks, as they bear on each host."""

import base64
from collections.abc import Callable, Iterable
from typing import Any

from troupe_core import MAX_HOSTS, MAX_NAME_CHARS
from troupe_core.api.states import Reason, Result
from troupe_core.runtime.errors import PermanentError
from troupe_rte.engine.channel import Channel
from troupe_rte.engine.following import lessons, listing
from troupe_rte.engine.following.batch import Batch
from troupe_rte.engine.following.change_log import ChangeLog
from troupe_rte.engine.following.changes import Changes, added_host
from troupe_rte.engine.following.files import LeftFiles
from troupe_rte.engine.following.follow_ups import FollowUps
from troupe_rte.engine.following.guard import TOO_LARGE, Guard
from troupe_rte.engine.following.roster import FAILED, Roster
from troupe_rte.engine.following.share import Share
from troupe_rte.engine.following.slicing import NotSliceableError, is_local
from troupe_rte.engine.following.survey import Survey
from troupe_rte.engine.protocol import Note, Place, PlannedSlice, PlaybookOptions


class Course:
    def __init__(
        self, options: PlaybookOptions, channel: Channel, survey: Survey, manager: Any, hide: Callable[[Any], None]
    ) -> None:
        self._options, self._channel, self.survey, self.manager = options, channel, survey, manager
        self.handover = lessons.Handover(options["handed_on"], options["workspace"], forgotten=options["forgotten"])
        self._files = LeftFiles(options["workspace"], self.handover.files)
        self.share = Share(options["part"], self.handover, survey)
        self.guard = Guard(survey, self.share, self.handover, options["slicing"], manager._variable_manager)
        self.changes = Changes(manager, self._inventory_changed, hide)
        self.roster = Roster(channel, manager._stats)
        self.follow_ups = FollowUps(
            ChangeLog(channel, options),
            self.handover,
            self.share,
            self.changes,
            self.guard.reads,
            survey,
            lists_hosts=options["lists_hosts"],
        )
        self.play = survey.plays[0]
        self.batch: Batch | None = None
        self.matched = False
        self.without: dict[str, set[str]] = {}
        """For each host, the failed hosts that what it has learned goes by."""
        self._has_one_batch = False
        self._due: set[str] = set()
        self._later: set[str] = set()
        self._is_open_ended = self._inventory_is_new = False
        self._first_groups = {name for name, group in survey.inventory.groups.items() if group.get_hosts()}
        self._known = set(survey.inventory.hosts)
        self._doubts = {
            host: f"the task '{task}' ran on {lesson['host']} while it had failed, and went by that"
            for lesson in self.handover.lessons.values()
            if lesson["host"] not in self.share.owed
            for host, task in lesson["acted_without"].items()
        }
        survey.inventory_changed()  # It has been seen with the strangers in it.
        keys = {play.key for play in survey.plays}
        for host in options["part"]["hosts"] if options["part"] else ():
            owed = self.share.owed.get(host)
            self.roster.edit(host).owed = owed if owed and owed["play"] in keys else None
        # No play may match such a host any more, and then it needs a row that says what it lacks.
        if self.share.is_whole and (lacking := self.follow_ups.lacking_hosts()):
            for host in lacking.intersection(survey.matching(["all"]) or ()):
                self.roster.edit(host)

    def hand_on(self, record: lessons.Record) -> None:
        content = lessons.packed(record, self._options["workspace"])
        self._channel.send(Note(learned=base64.b64encode(content).decode()))

    def hand_on_files(self) -> None:
        if not (news := self._files.news()):
            return
        if self._options["lists_hosts"] and news["lost"]:
            cause = f"it wrote {news['lost']}, and {TOO_LARGE}; do that in the next play, with delegate_to: localhost"
            raise NotSliceableError(self.play, cause)
        if self.share.is_one_of_several and not is_local(self.survey.hosts(self.play)):
            for play in self.survey.plays[self.play.number + 1 :]:
                if self.survey.hosts(play) and is_local(self.survey.hosts(play)):
                    raise NotSliceableError(play, f"it would lack the files that the play '{self.play.key}' writes")
        self.hand_on(news)

    def _inventory_changed(self, method: str, subject: Any) -> None:
        self.survey.inventory_changed()
        if method == "add_dynamic_group":  # It moves only the host that it runs on, which is not yet through.
            self.guard.reads.regrouped.add(subject)
            self.guard.reads.made_groups = self.survey.inventory.groups.keys() - self._first_groups
            self.guard.reads.groups_are_partial |= bool(self.guard.reads.unknown) or self.share.is_one_of_several
            return
        self._inventory_is_new = True
        if method == "refresh_inventory":
            self.share.strangers.clear()
            self._known.update(self.survey.inventory.hosts)
            return
        name = added_host(subject)
        self.share.strangers.discard(name)
        if name not in self._known:
            self._known.add(name)
            self._channel.send(Note(added=name))

    def look_ahead(self, *, if_inventory_is_new: bool = False) -> None:
        if if_inventory_is_new and not self._inventory_is_new:
            return
        self._inventory_is_new = False
        later = self.survey.plays[self.play.number + 1 :]
        expected = [host for play in later for host in self.share.taken(play, self.survey.hosts(play) or [])]
        self._later = set(expected)
        self._is_open_ended = not self.share.is_one_of_several and any(
            self.survey.may_gain_hosts(play, self.play.number) for play in later
        )
        new = (self._due | self._later) - self.roster.rows.keys()
        check_hosts(new, len(self.roster.rows) + len(new))
        for host in sorted(new):
            self.roster.edit(host)
        for host in self.roster.having(Result.PENDING, Result.OK):
            self._settle(host)

    def _settle(self, host: str) -> None:
        row = self.roster.rows[host]
        has_more = host in self._due or host in self._later or self._is_open_ended or not row.matched
        result = Result.PENDING if has_more or self._is_unfinished(host) else Result.OK
        if row.result != result:
            self.roster.edit(host).result = result
            if result == Result.OK:
                self.follow_ups.finish_host(host)

    def _is_unfinished(self, host: str) -> bool:
        row = self.roster.rows[host]
        return bool(row.place or row.owed or row.missed_a_play or host in self._doubts or self.follow_ups.lacks(host))

    def begin_play(self, source: Any, batches: list[list[str]]) -> None:
        self._forgive_regrouped()
        self.play = play = next(play for play in self.survey.plays if play.source is source)
        hosts = [host for batch in batches for host in batch]
        self.survey.started(play, hosts)
        self.matched |= bool(hosts)
        self._has_one_batch = len(batches) == 1
        self._due = set(self.share.taken(play, hosts))
        self.look_ahead()
        if play.number == 0:
            self.guard.check_start()
        self.guard.check_play(play, hosts)
        self.guard.reads.failed_in_play = not self.guard.reads.failed.isdisjoint(hosts)

    def _forgive_regrouped(self) -> None:
        """By its own facts of today, a host may be in no need of the play where it once stopped."""
        for host in self.guard.reads.regrouped & self.share.owed.keys() if not self.handover.forgotten else ():
            row = self.roster.rows[host]
            if row.owed and row.owed["play"] == self.play.key:
                self.roster.edit(host).owed = None

    def slices(self) -> list[PlannedSlice] | None:
        """For a listing run: the slices, once it has played all that is its own."""
        assert self._options["slicing"]
        if not (found := listing.plan_at(self.play, self.survey, self.share, self._options["slicing"])):
            return None
        self.hand_on(found[1])
        return found[0]

    def begin_batch(self, hosts: list[str]) -> Batch:
        own = self.share.taken(self.play, hosts)
        left_out = [lesson for host in hosts if (lesson := self.share.lesson(host, self.play))]
        self.batch = batch = Batch(self.play, hosts, own, left_out, self.changes)
        batch.is_only_one = self._has_one_batch
        self.guard.begin_batch(batch)
        self.follow_ups.begin_batch(batch)
        for host in self.roster.rows.keys() & hosts:
            self.roster.rows[host].matched = True
            if host not in batch.own and self.roster.rows[host].result == Result.PENDING:
                self._settle(host)
        for host in own:
            row = self.roster.edit(host)
            if self._is_out(host):
                row.missed_a_play = True
                continue
            row.result, row.place, row.message, row.path = (
                Result.RUNNING,
                Place(play=self.play.key, step=None),
                None,
                None,
            )
            if row.owed and row.owed["play"] == self.play.key and not (self.handover.forgotten and row.owed["step"]):
                row.owed = None
        if own:
            self.roster.send(durably=True)
        return batch

    def _is_out(self, host: str) -> bool:
        return host in self.manager._failed_hosts or host in self.manager._unreachable_hosts

    def finish_host(self, host: str) -> None:
        """It has had all of this play."""
        assert self.batch
        lesson = lessons.Lesson(
            kind="lesson",
            play=self.play.key,
            host=host,
            steps=self.batch.trails.get(host, []),
            without=self.without.get(host, set()),
            adds_hosts=host in self.batch.adding_hosts,
            acted_without=self.batch.acted_without.get(host, {}),
        )
        self.hand_on(lesson)
        self._due.discard(host)
        row = self.roster.edit(host)
        if not self.follow_ups.finish_play(host):  # A later run must then give it this play again.
            row.owed = row.owed or Place(play=self.play.key, step=None)
        if row.result in FAILED:  # clear_host_errors has let it go on.
            row.message = row.path = None
            self.guard.reads.failed.discard(host)
        row.result, row.place, row.busy, row.missed_a_play, row.matched = Result.PENDING, None, False, False, True
        self._settle(host)

    def end_batch(self, *, ends_play: bool) -> None:
        assert self.batch
        self.batch.catch_up()
        self.look_ahead(if_inventory_is_new=True)
        # The manager's own list may have hosts that a rescue has since brought back.
        stopped = self.batch.iterator.get_failed_hosts() if self.batch.own else {}
        for host in self.batch.trails:
            row = self.roster.edit(host)
            if host in stopped or host in self.manager._unreachable_hosts:
                row.busy = False
                row.result = Result.PENDING if row.result == Result.RUNNING else row.result
                self._due.discard(host)
                self.guard.reads.failed.add(host)
            elif host in self._due or row.place:
                self.finish_host(host)
        for host in sorted(self._due) if ends_play else ():
            if not self._is_out(host):
                row = self.roster.rows[host]
                row.owed = None if row.owed and row.owed["play"] == self.play.key else row.owed
                self.finish_host(host)
        # After the last batch, only a retry could need them.
        if self.batch.own and (self.play is not self.survey.plays[-1] or self._due or self.guard.reads.failed):
            self.hand_on_files()
        if self.guard.reads.failed:
            self.guard.reads.watch()
        self.roster.send()
        self.batch = None

    def close(self, *, succeeded: bool, planned: set[str] | None) -> None:
        """Settles the hosts that still wait. `planned` are those that a listing run leaves to slices."""
        self._forgive_regrouped()
        saw_every_play = planned is not None or (self.play is self.survey.plays[-1] and not self._due)
        unmatched = []
        for host in self.roster.having(Result.PENDING):
            row = self.roster.edit(host)
            if host in (planned or ()) or not (succeeded or saw_every_play):
                continue
            is_promised = host in self.share.own and (self.share.is_one_of_several or host not in self.share.expected)
            if succeeded and (row.matched or not row.owed) and (lacking := self.follow_ups.lacks(host)):
                row.result, row.message = Result.INCOMPLETE, f"{lacking}; check the host"
                self.follow_ups.finish_host(host, is_incomplete=True)
            elif not saw_every_play:  # Ansible stops early and exits with 0 only if a whole run would too.
                row.result = Result.OK
            elif not row.matched and (is_promised or row.owed):
                is_present = host in self.survey.inventory.hosts
                row.result = Result.INCOMPLETE if is_present else Result.UNREACHABLE
                row.message = "no play matches it any more" if is_present else "no longer in the inventory"
            elif not row.matched:
                unmatched.append(host)
            elif succeeded and host in self._doubts:
                row.result, row.message = Result.INCOMPLETE, f"{self._doubts[host]}; run the whole Job again"
            elif succeeded and row.owed:
                what = "the task that had failed in" if row.owed["step"] and self.handover.forgotten else "the rest of"
                row.result, row.message = Result.INCOMPLETE, f"it did not get {what} the play '{row.owed['play']}'"
            elif succeeded or not self._is_unfinished(host):
                row.result = Result.OK
                self.follow_ups.finish_host(host)
        self.roster.drop(unmatched)


def check_hosts(new: Iterable[str], total: int) -> None:
    if total > MAX_HOSTS:
        raise PermanentError(Reason.TOO_MANY_HOSTS, f"a Job may have at most {MAX_HOSTS} hosts")
    if odd := next((host for host in new if len(host) > MAX_NAME_CHARS or not _is_storable(host)), None):
        limits = f"over {MAX_NAME_CHARS} characters, or has a NUL or a byte that is not UTF-8"
        raise PermanentError(Reason.INVENTORY_ERROR, f"the name of the host {odd[:60]!a} is {limits}")


def _is_storable(name: str) -> bool:
    return "\0" not in name and name.encode(errors="replace").decode() == name
