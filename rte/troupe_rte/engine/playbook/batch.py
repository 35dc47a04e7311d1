"""A batch is the hosts that go through a play together: all of the play's hosts, or as many as `serial` says."""

from typing import Any

from troupe_rte.engine.playbook.outline import Play


class HostBatch:
    def __init__(self, play: Play, hosts: list[str], selected: list[str], *, is_only_batch: bool) -> None:
        self.play, self.hosts, self.is_only_batch = play, hosts, is_only_batch
        self.selected = dict.fromkeys(selected).keys()
        """The hosts that really run, as an ordered set. Only a slice or a retry selects fewer than `hosts`."""
        self.iterator: Any = None
        """Ansible's `PlayIterator` for this batch, once Ansible has created it."""
