"""One batch of a play: what its hosts learn, and what those that are left out of it had learned."""

from collections import Counter
from typing import Any

from troupe_rte.engine.following.changes import NOTIFICATION, OF_HOST, Change, Changes, host_of
from troupe_rte.engine.following.lessons import Lesson, Once
from troupe_rte.engine.following.survey import Play, digest, includes_of, registered_names, step_of

Occurrence = tuple[str, tuple[int, str]]


class Batch:
    def __init__(self, play: Play, hosts: list[str], own: list[str], left_out: list[Lesson], changes: Changes) -> None:
        self.play, self.hosts, self.own = play, hosts, set(own)
        self.is_only_one = False
        self.is_split = False
        """Some of its hosts get the play in a run of which nothing is known here."""
        self.is_doomed = False
        """A failure has ended it for all its hosts."""
        self.acted_without: dict[str, dict[str, str]] = {}
        self.iterator: Any = None
        self.replayed = {lesson["host"] for lesson in left_out}
        self.trails: dict[str, list[tuple[str, list[Change]]]] = {host: [] for host in own}
        self.adding_hosts: set[str] = set()
        self._ahead = [list(lesson["steps"]) for lesson in left_out]
        self._changes = changes
        self._reached: tuple[str, bool] | None = None
        self._occurrences: Counter[str] = Counter()

    def catch_up(self, step: str | None = None, *, through: bool = False) -> None:
        """Brings the hosts that are left out as far as this step. One that never had it goes to the play's end."""
        if step and self._reached in ((step, through), (step, True)):
            return
        self._reached = (step or "", through)
        with self._changes.unnoted():
            for steps in self._ahead:
                place = next((place + through for place, (its, _) in enumerate(steps) if its == step), len(steps))
                for change in (change for _, changes in steps[:place] for change in changes):
                    self._changes.repeat(change)
                # A step stays as a marker, since other hosts of this run may yet come to it.
                steps[:place] = [(step, [])] if through and step and place else []

    def place(self, host: str) -> int:
        return self.hosts.index(host) if host in self.hosts else len(self.hosts)

    def is_rescuing(self, host: str) -> bool:
        state = self.iterator.get_state_for_host(host)
        while state and state.run_state.name != "RESCUE":
            state = state.tasks_child_state or state.always_child_state
        return bool(state)

    def begin(self, host: str, step: str, *, for_all: bool) -> None:
        for one in self.trails if for_all else [host]:
            self.trails[one].append((step, []))

    def learn(self, host: str, changes: list[Change], *, for_all: bool) -> None:
        for change in changes:
            named = host_of(change) if for_all or change[0] == "add_dynamic_group" else None
            trail = self.trails.get(named or host) or self.trails.get(host)
            if trail and change[0] != NOTIFICATION:
                trail[-1][1].append(change)

    def occurrence(self, task: Any) -> Occurrence:
        step, variables = (
            digest([step_of(one) for one in (task, *includes_of(task))]),
            digest(task.get_include_params()),
        )
        self._occurrences.update((step, step + variables))
        return step, (self._occurrences[step], f"{variables} {self._occurrences[step + variables]}")

    def once(self, occurrence: Occurrence, host: str, task: Any, changes: list[Change]) -> Once:
        """Ansible gives such a task's variables to every host of the batch, unless they are delegated."""
        for_all, for_host = [], []
        for change in changes:
            method, arguments, _ = change
            is_registered = method == "set_nonpersistent_facts" and set(arguments[1]) <= registered_names(task)
            if not (method in OF_HOST and (is_registered or not task.delegate_facts)):
                for_host.append(change)
            elif host_of(change) == host:
                for_all.append(change)
            elif host_of(change) not in self.own:
                for_host.append(change)
        batch = None if self.is_only_one else set(self.hosts)
        return Once(
            kind="once",
            play=self.play.key,
            step=occurrence[0],
            occurrence=occurrence[1],
            skipped=False,
            host=host,
            batch=batch,
            for_all=for_all,
            for_host=for_host,
            without=set(),
            ends=None,
        )

    def hand_on(self, once: Once, hosts: list[str]) -> None:
        """In place of running the task again."""
        for method, arguments, named in once["for_all"]:
            for host in hosts:
                self._changes.repeat((method, (host, *arguments[1:]), named))
        for change in once["for_host"] if once["host"] not in self.replayed else ():
            if change[0] != NOTIFICATION or host_of(change) in self.own:
                self._changes.repeat(change)
