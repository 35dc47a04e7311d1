"""Which hosts a run takes, in which plays.

A partial run keeps the inventory, the batches and the play's host lists of a whole one, and leaves hosts out of each
batch. So `serial`, `ansible_play_hosts` and patterns such as `web[0]` mean what they always do.
"""

from troupe_rte.engine.following.lessons import Handover, Lesson
from troupe_rte.engine.following.survey import Play, Survey
from troupe_rte.engine.protocol import Part, Place

# In a host's place, this stands before the step of a task that has started and has not failed.
STARTED = ">"


class Share:
    def __init__(self, part: Part | None, handover: Handover, survey: Survey) -> None:
        self.is_whole = part is None
        self.is_one_of_several = bool(part and part["one_of_several"])
        self.first_play = part["first_play"] if part else 0
        self.own = set(part["hosts"] if part else ())
        places = part["owed"] if part else {}
        self.owed: dict[str, Place] = {
            host: place | {"step": None} if (place["step"] or "").startswith(STARTED) else place
            for host, place in places.items()
        }
        self.last_started: dict[str, Place] = {
            host: place | {"step": place["step"] and place["step"].removeprefix(STARTED)}
            for host, place in places.items()
        }
        self.succeeded = set(part["succeeded"] if part else ())
        self._dropped = set(part["dropped"] if part else ())
        self._lessons = handover.lessons
        self._taught = {host for _, host in handover.lessons}
        self._expected = {play.number: set(survey.hosts(play) or ()) for play in survey.plays} if part else {}
        self.expected = set().union(*self._expected.values())
        played = (hosts for number, hosts in self._expected.items() if number < self.first_play)
        known = self.own.union(self.succeeded, self._dropped, *played)
        self.strangers = set() if self.is_one_of_several else self.expected - known
        """Hosts that have come into the inventory since the first run. A later one never widens to them."""
        if part and part["with_localhost"]:
            self.strangers &= survey.inventory.hosts.keys()

    def takes(self, host: str, play: Play) -> bool:
        if self.is_whole:
            return True
        if play.number < self.first_play:
            return False
        had_it = (play.key, host) in self._lessons
        if host in self.own:
            return host in self.owed or not had_it
        if self.is_one_of_several or host in self._dropped or host in self.strangers:
            return False
        if host in self.succeeded:
            # Only now has a task put it into this play.
            return host in self._taught and not had_it and host not in self._expected[play.number]
        return True

    def is_taught(self, host: str) -> bool:
        return host in self._taught

    def taken(self, play: Play, hosts: list[str]) -> list[str]:
        # A slice is a small part of what may be many hosts.
        candidates = filter(self.own.__contains__, hosts) if self.is_one_of_several else hosts
        return [host for host in candidates if self.takes(host, play)]

    def lesson(self, host: str, play: Play) -> Lesson | None:
        """What a host that is left out of a play had learned there."""
        return None if self.takes(host, play) else self._lessons.get((play.key, host))

    def is_unknown(self, host: str, play: Play) -> bool:
        """Whether it gets this play elsewhere, and nothing of that is handed on."""
        return not (
            self.takes(host, play) or self.lesson(host, play) or host in self._dropped or host in self.strangers
        )
