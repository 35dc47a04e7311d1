"""Gives a partial run what earlier runs have handed on."""

import itertools
import json
from pathlib import Path

from troupe_core import MAX_NAME_CHARS
from troupe_core.protocol.link import CHANGES_ONLY_SLICE, Assignment
from troupe_core.security.encryption import RunCipher
from troupe_rte.engine.masking import Masker
from troupe_rte.engine.protocol import HandedOn, Part, Place
from troupe_rte.prepare.cached_facts import MAX_OPENED_BYTES, write_entries
from troupe_rte.prepare.workspace import Workspace


class Aliases:
    """The inventory's names are no secret, but a playbook may make others from one. The ledger gets those masked."""

    def __init__(self) -> None:
        self._shown: dict[str, str] = {}
        self._true: dict[str, str] = {}
        self.news: dict[str, str] = {}

    def know(self, shown_by_name: dict[str, str]) -> None:
        self._shown |= shown_by_name
        self._true |= {shown: name for name, shown in shown_by_name.items()}

    def add(self, name: str, masker: Masker) -> None:
        if name not in self._shown and masker.spans(name):
            masked = masker.text(name)[: MAX_NAME_CHARS - 10]
            choices = itertools.chain([masked], (f"{masked} ({number})" for number in itertools.count(2)))
            self.news[name] = next(shown for shown in choices if shown not in self._true)
            self.know({name: self.news[name]})

    def shown(self, name: str) -> str:
        return self._shown.get(name, name)

    def true(self, shown: str) -> str:
        return self._true.get(shown, shown)


class Handover:
    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self.aliases = Aliases()
        self.files: list[HandedOn] = []
        self.forgotten = False
        self.masks: set[str] = set()
        self.facts: str | None = None

    def unpack(self, space: Workspace) -> None:
        assignment = self._assignment
        cipher, room = RunCipher(assignment.key), MAX_OPENED_BYTES
        for number, owner in enumerate(sorted({part.slice for part in assignment.learned})):
            path = space.write(Path("learned", str(number)), b"")
            only_changes = owner == CHANGES_ONLY_SLICE
            with path.open("wb") as file:
                for part in (part for part in assignment.learned if part.slice == owner):
                    # With a part missing, the others could be out of date.
                    if not (opened := part.sealed and cipher.decrypt(part.sealed, max(room, 1))):
                        self.forgotten |= not only_changes
                        break
                    room -= len(opened)
                    line, _, records = opened.partition(b"\n")
                    self.aliases.know((heading := json.loads(line))["aliases"])
                    self.masks.update(heading["masks"])
                    file.write(records)
                else:
                    self.files.append(
                        HandedOn(path=str(path), with_outputs=owner == assignment.slice, only_changes=only_changes)
                    )
        if assignment.spec.fact_cache:
            self._unpack_facts(space, cipher)

    def _unpack_facts(self, space: Workspace, cipher: RunCipher) -> None:
        self.facts = str(space.write("facts.jsonl", b""))
        entries = zip(self._assignment.facts, self._assignment.fact_times, strict=True)
        with open(self.facts, "wb") as file:
            self.masks |= write_entries(file, cipher, entries)

    def part(self) -> Part | None:
        assignment, true = self._assignment, self.aliases.true
        if assignment.hosts is None:
            return None
        scope, own = assignment.scope, set(assignment.hosts)
        return Part(
            hosts=[*map(true, assignment.hosts)],
            succeeded=[*map(true, assignment.succeeded)],
            dropped=[*map(true, assignment.dropped)],
            owed={
                true(row.host): Place(play=row.play, step=row.step)
                for row in assignment.standing
                if row.play is not None and row.host in own
            },
            first_play=scope.first_play if scope else 0,
            one_of_several=bool(scope and not scope.alone),
            with_localhost=bool(assignment.slice and not scope),
        )
