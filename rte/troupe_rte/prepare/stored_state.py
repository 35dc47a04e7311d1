"""Decrypts what the database holds for a run from earlier runs, and writes it into the run's workspace for Ansible.

That is the checkpoints which a slice, a retry or a rerun replays, and the Job's fact cache.
"""

import itertools
import json
from pathlib import Path

from troupe_core import MAX_NAME_CHARS
from troupe_core.protocol.link import CHANGES_ONLY_SLICE, Assignment
from troupe_core.security.encryption import RunCipher
from troupe_engine.masking import Masker
from troupe_engine.protocol import CheckpointFile, HostScope, PartialRunOptions, ResumePoint, Slicing
from troupe_rte.prepare.cached_facts import MAX_DECRYPTED_BYTES, write_entries
from troupe_rte.prepare.workspace import Workspace


class HostAliases:
    """Maps the real names of hosts to the masked names that the database gets, and back.

    The names in an inventory are no secret, but `add_host` may build a name from one.
    """

    def __init__(self) -> None:
        self._masked: dict[str, str] = {}
        self._real: dict[str, str] = {}
        self.unsaved: dict[str, str] = {}
        """The aliases that have yet to be saved with a checkpoint, so that a later run can map them back."""

    def update(self, masked_by_name: dict[str, str]) -> None:
        self._masked |= masked_by_name
        self._real |= {masked: name for name, masked in masked_by_name.items()}

    def add_if_secret(self, name: str, masker: Masker) -> None:
        if name not in self._masked and masker.spans(name):
            masked = masker.text(name)[: MAX_NAME_CHARS - 10]
            # Two names may differ only in their secrets, and each still needs a row of its own.
            choices = itertools.chain([masked], (f"{masked} ({number})" for number in itertools.count(2)))
            self.unsaved[name] = next(alias for alias in choices if alias not in self._real)
            self.update({name: self.unsaved[name]})

    def masked(self, name: str) -> str:
        return self._masked.get(name, name)

    def real(self, masked: str) -> str:
        return self._real.get(masked, masked)


class StoredState:
    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._checkpoint_files: list[CheckpointFile] = []
        self._checkpoints_lost = False
        self.aliases = HostAliases()
        self.secrets: set[str] = set()
        """The secrets that occur in the decrypted data. They stay masked even if their Secret has changed since."""
        self.facts_path: str | None = None

    def decrypt_into(self, space: Workspace) -> None:
        cipher = RunCipher(self._assignment.key)
        self._write_checkpoints(space, cipher)
        if self._assignment.spec.fact_cache:
            self.facts_path = str(space.write("facts.jsonl", b""))
            entries = zip(self._assignment.facts, self._assignment.fact_times, strict=True)
            with open(self.facts_path, "wb") as file:
                self.secrets |= write_entries(file, cipher, entries)

    def _write_checkpoints(self, space: Workspace, cipher: RunCipher) -> None:
        """Writes one file for each slice that has checkpoints. Each checkpoint is a line of JSON and then pickles."""
        assignment, bytes_left = self._assignment, MAX_DECRYPTED_BYTES
        for number, owner in enumerate(sorted({part.slice for part in assignment.checkpoints})):
            path = space.write(Path("checkpoints", str(number)), b"")
            only_changes = owner == CHANGES_ONLY_SLICE
            with path.open("wb") as file:
                for part in (part for part in assignment.checkpoints if part.slice == owner):
                    # If one part is missing, the others could be out of date, so the whole file is left out.
                    if not (plain := part.sealed and cipher.decrypt(part.sealed, max(bytes_left, 1))):
                        self._checkpoints_lost |= not only_changes
                        break
                    bytes_left -= len(plain)
                    line, _, records = plain.partition(b"\n")
                    self.aliases.update((header := json.loads(line))["aliases"])
                    self.secrets.update(header["masks"])
                    file.write(records)
                else:
                    is_own = owner == assignment.slice
                    source = CheckpointFile(path=str(path), with_outputs=is_own, only_changes=only_changes)
                    self._checkpoint_files.append(source)

    def partial_run_options(self) -> PartialRunOptions | None:
        """Returns None for a whole run: one that is for all hosts, is not sliced, and builds on no earlier run."""
        assignment, slices = self._assignment, self._assignment.spec.slices
        if assignment.hosts is None and not (slices or assignment.checkpoints):
            return None
        return PartialRunOptions(
            scope=None if assignment.hosts is None else self._host_scope(assignment.hosts),
            checkpoints=self._checkpoint_files,
            checkpoints_lost=self._checkpoints_lost,
            slicing=Slicing(size=slices.size, parallel=slices.parallel, first=slices.first or []) if slices else None,
            plans_slices=assignment.lists_hosts,
        )

    def _host_scope(self, hosts: list[str]) -> HostScope:
        assignment, real = self._assignment, self.aliases.real
        slice_scope, assigned = assignment.scope, set(hosts)
        return HostScope(
            hosts=[*map(real, hosts)],
            succeeded=[*map(real, assignment.succeeded)],
            dropped=[*map(real, assignment.dropped)],
            resume_points={
                real(row.host): ResumePoint(play=row.play, step=row.step)
                for row in assignment.earlier_results
                if row.play is not None and row.host in assigned
            },
            first_play=slice_scope.first_play if slice_scope else 0,
            is_one_of_several_slices=bool(slice_scope and not slice_scope.alone),
            failed_in_other_slices={real(host): play for host, play in assignment.failed_in_other_slices.items()},
            with_localhost=bool(assignment.slice and not slice_scope),
        )
