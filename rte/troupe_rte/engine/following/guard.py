"""Refuses a partial run where it would not do what a whole one does."""

from typing import Any

from troupe_core.api.states import Reason
from troupe_core.runtime.errors import PermanentError
from troupe_core.values.wording import and_more
from troupe_rte.engine.following.batch import Batch, Occurrence
from troupe_rte.engine.following.lessons import Handover, Once
from troupe_rte.engine.following.reads import Reads
from troupe_rte.engine.following.share import Share
from troupe_rte.engine.following.slicing import NotSliceableError, is_local, obstacle_in
from troupe_rte.engine.following.survey import Outline, Play, Survey, action_of, regroups_before
from troupe_rte.engine.protocol import Slicing

TOO_LARGE = "only 4 MiB of files are handed on"
# These change nothing outside Ansible.
HARMLESS = ("add_host", "assert", "debug", "fail", "set_fact", "end_play", "end_batch")


class IncompleteError(PermanentError):
    def __init__(self, cause: str) -> None:
        message = f"these hosts cannot be finished without the others: {cause}; run the whole Job again"
        super().__init__(Reason.INCOMPLETE, message)


def _some(hosts: set[str]) -> str:
    return and_more(min(hosts), len(hosts))


class Guard:
    def __init__(self, survey: Survey, share: Share, handover: Handover, slicing: Slicing | None, variables: Any):
        self._survey, self._share, self._handover, self._slicing = survey, share, handover, slicing
        self.reads = Reads(self._outline, variables)
        self._readers_without: set[str] = set()
        """Hosts whose task in flight has gone by the absence of a failed host."""
        self._play_is_split = self._regrouped_before = False
        self._refused_read: str | None = None

    def _outline(self) -> Outline:
        return self._handover.listing["outline"] if self._handover.listing else self._survey.outline()

    def check_start(self) -> None:
        share = self._share
        if self._handover.has_results and (
            lost := next(filter(None, (one["lost"] for one in self._handover.files)), None)
        ):
            raise IncompleteError(f"an earlier run wrote {lost}, and {TOO_LARGE}")
        for play in self._survey.plays[share.first_play :] if not (share.is_whole or share.is_one_of_several) else ():
            hosts = self._survey.hosts(play) or []
            for lesson in filter(None, (share.lesson(host, play) for host in hosts)):
                if lesson["adds_hosts"] and (missed := lesson["without"] & share.own - set(hosts)):
                    raise IncompleteError(f"the play '{play.key}' added hosts when {_some(missed)} had failed")
            if self._handover.forgotten or any(share.is_unknown(host, play) for host in hosts):
                self._check_forgotten(play)

    def _check_forgotten(self, play: Play) -> None:
        for batch in self._survey.batches(play):
            has_unknown = any(self._share.is_unknown(host, play) for host in batch)
            has_own = any(self._share.takes(host, play) for host in batch)
            for task in self._survey.tasks(play) if has_unknown or has_own else ():
                if has_unknown and action_of(task) == "add_host":
                    raise IncompleteError(f"the hosts that the play '{play.key}' has added are no longer known")
                if has_own and task.run_once and (has_unknown or self._handover.forgotten):
                    self._refuse_once(task)

    def _refuse_once(self, task: Any) -> None:
        if action_of(task) not in HARMLESS:
            raise IncompleteError(f"it is no longer known whether the run_once task '{task.get_name()}' has run")

    def check_play(self, play: Play, hosts: list[str]) -> None:
        share, listing = self._share, self._handover.listing
        if share.is_whole:
            return
        listed = listing["patterns"].get(play.key) if listing and share.is_one_of_several else None
        if listed is not None and listed != self._survey.pattern(play):
            raise NotSliceableError(play, "its hosts are not those that were listed beforehand")
        if self.reads.unknown:
            self.reads.groups_are_partial |= regroups_before(self._outline(), play)
        self.reads.groups_are_partial |= share.is_one_of_several and bool(self.reads.regrouped)
        self._regrouped_before = self.reads.groups_are_partial and not is_local(hosts)
        self._play_is_split = any(share.is_unknown(host, play) for host in hosts)

    def begin_batch(self, batch: Batch) -> None:
        if self._share.is_whole:
            return
        unknown = {host for host in batch.hosts if self._share.is_unknown(host, batch.play)}
        lessons = (self._handover.lessons[batch.play.key, host] for host in batch.replayed)
        self.reads.unknown |= unknown | {lesson["host"] for lesson in lessons if lesson["without"] & self._share.own}
        batch.is_split = bool(unknown) or self._regrouped_before
        if self.reads.unknown or self._share.is_one_of_several:
            self.reads.watch()

    def check_task(self, batch: Batch, task: Any) -> None:
        if self._share.is_one_of_several and self._slicing and not task.implicit:
            play_is_split = self._play_is_split or self._regrouped_before
            if cause := obstacle_in(task, self._slicing, batch_is_split=batch.is_split, play_is_split=play_is_split):
                raise NotSliceableError(batch.play, cause)

    def earlier_result(self, batch: Batch, host: str, occurrence: Occurrence, task: Any) -> Once | None:
        """What stands in for a task that one host runs for all, if it is not to run now."""
        action, name, (step, (number, variables)) = action_of(task), task.get_name(), occurrence
        earlier = self._handover.once(batch.play.key, step, set(batch.hosts))
        once = next((once for once in earlier if once["occurrence"][1] == variables), None)
        is_repeatable = action in HARMLESS or action.startswith("include_")
        if once is None:
            if not is_repeatable and any(one["occurrence"][0] == number and not one["skipped"] for one in earlier):
                raise IncompleteError(f"the run_once task '{name}' has run, with other variables from its include")
            if task.run_once and (batch.is_split or self._handover.forgotten) and not is_repeatable:
                self._refuse_once(task)
            return None
        # The batch's first host decides, and another may only have stood in for it.
        if once["skipped"] and (once["host"] in batch.own or batch.place(host) < batch.place(once["host"])):
            return None
        if missed := once["without"] & self._share.own:
            if is_repeatable or once["skipped"]:
                return None
            raise IncompleteError(f"the run_once task '{name}' has run, and went by {_some(missed)} having failed")
        # For a host that starts over, these make its own way through the play, or answer its new failure.
        is_its_own = action in ("add_host", "end_play", "end_batch", "include_tasks", "include_role")
        return None if (is_its_own or batch.is_rescuing(host)) and once["host"] in batch.own else once

    def check_added(self, host: str) -> None:
        if host in self._share.succeeded and not self._share.is_taught(host):
            raise IncompleteError(f"a task adds {host} to a group, and it is no longer known which plays it has had")

    def _hear_reads(self) -> None:
        for kind, text in self.reads.news():
            if kind == "without":
                self._readers_without.add(text)
            else:
                self._refused_read = self._refused_read or text

    def take_missed_by(self, host: str) -> set[str]:
        """The failed hosts, if the task that this one has just ended went by their absence."""
        self._hear_reads()
        missed = set(self.reads.failed) if host in self._readers_without else set()
        self._readers_without.discard(host)
        return missed

    def check_reads(self, play: Play) -> None:
        self._hear_reads()
        if self._refused_read and self._share.is_one_of_several:
            raise NotSliceableError(play, f"a task {self._refused_read}")
        if self._refused_read:
            raise IncompleteError(f"a task of the play '{play.key}' {self._refused_read}")
