"""Checks out the playbook's source and those of the Job's Inventories, and installs what each of them requires.

An Inventory is prepared like a Job of its own, with its own git credential, environment and requirements. All sources
are fetched concurrently. Those that are the same are fetched once and share a folder, as they would on a laptop.
"""

import contextlib
import copy
import os
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

from troupe_core.api.sources import ResolvedInventory
from troupe_core.api.states import Reason
from troupe_core.protocol.link import Assignment
from troupe_core.runtime.errors import PermanentError
from troupe_core.runtime.tasks import gather_all
from troupe_rte.prepare import approval, inputs, requirements, sources
from troupe_rte.prepare.cache import Cache
from troupe_rte.prepare.layout import Layout
from troupe_rte.prepare.relay import RelayedSource
from troupe_rte.prepare.workspace import Workspace, WriteLine


class Checkout:
    """One source in a run's workspace: the playbook's, or that of `inventory`."""

    def __init__(
        self,
        space: Workspace,
        assignment: Assignment,
        cache: Cache,
        relay: RelayedSource | None,
        inventory: ResolvedInventory | None = None,
    ) -> None:
        self.space, self.assignment, self.inventory = space, assignment, inventory
        self.source = assignment.spec.source
        self.env = inputs.job_env(space, assignment)
        is_remote = self.source and not self.source.local
        self.downloads = sources.Downloads(space, assignment, self.env, cache, relay if is_remote else None)
        self.revision: str | None = None
        """The git commit, once it is known."""
        self.requirements: Path | None = None
        """The folder with the installed roles and collections, if the source requires any."""

    @contextlib.contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except PermanentError as error:
            if not self.inventory:
                raise
            raise PermanentError(error.reason, f"the Inventory '{self.inventory.name}': {error}") from None

    @property
    def content_key(self) -> object:
        """Is equal for checkouts with the same files, once their commits are known."""
        if self.source and self.source.git:
            return self.downloads.key, self.revision
        return (self.source.local, self.source.config_map_ref) if self.source else self


class Checkouts:
    """All sources of one run. Creating this writes the files of `filesFrom`, which git's settings may refer to."""

    def __init__(
        self, space: Workspace, assignment: Assignment, cache: Cache, relay: RelayedSource | None, write_line: WriteLine
    ) -> None:
        self._write_line = write_line
        inputs.write_files(space, assignment)
        self.playbook = Checkout(space, assignment, cache, relay)
        self.inventories: list[Checkout] = []
        for position, inventory in enumerate(assignment.spec.inventories):
            if any(one.name == inventory.name for one in assignment.spec.inventories[:position]):
                raise PermanentError(Reason.INVALID_SPEC, f"the Job names the Inventory '{inventory.name}' twice")
            own, own_space = assignment.for_inventory(position), copy.copy(space)
            own_space.project = own_space.directory = space.root / "inventories" / inventory.name
            own_relay = relay.for_inventory(position, own.relayed) if relay and own.relayed else None
            for path, content in inputs.list_files(own):
                if not (space.root / path).exists():
                    space.write(path, content)
            self.inventories.append(Checkout(own_space, own, cache, own_relay, inventory))
        self._all = [self.playbook, *self.inventories]

    @property
    def inventory_revisions(self) -> dict[str, str]:
        return {one.inventory.name: one.revision for one in self.inventories if one.inventory and one.revision}

    async def fetch(self) -> None:
        """Fills each checkout's project folder, and compares a local one with what was approved."""
        await _for_each(_group(self._all, _have_same_ref), self._resolve)
        await _for_each(_group(self._all, _can_share_folder), self._copy)

    async def _resolve(self, first: Checkout, others: list[Checkout]) -> None:
        commit = await first.downloads.commit(first.assignment.revision)
        for checkout in (first, *others):
            checkout.revision = commit
            if relay := checkout.downloads.relay:
                relay.commit = commit

    async def _copy(self, first: Checkout, others: list[Checkout]) -> None:
        revision = await sources.copy_source(
            first.space, first.assignment, first.downloads, first.revision, self._write_line
        )
        for checkout in (first, *others):
            checkout.revision = revision
            checkout.space.project = checkout.space.directory = first.space.project
            with checkout.named_in_errors() if checkout is not first else contextlib.nullcontext():
                sources.enter_directory(checkout.space, checkout.source)
                await approval.record_or_check_source(checkout.space, checkout.assignment)

    async def install_requirements(self, layout: Layout, stack: contextlib.AsyncExitStack) -> None:
        """Installs each source's requirements, which stay in the cache until `stack` is closed."""

        async def install(checkout: Checkout, _: list[Checkout]) -> None:
            folders = [checkout.space.directory]
            own = Layout([], folders, folders) if checkout.inventory else layout
            installing = requirements.install_requirements(
                checkout.space, own, checkout.revision, checkout.downloads, self._write_line
            )
            checkout.requirements = await stack.enter_async_context(installing)
            approval.record_or_check_requirements(checkout.requirements, checkout.assignment)

        # The playbook's requirements already include those of an Inventory in one of the same folders.
        apart = [one for one in self.inventories if one.space.directory not in layout.requirement_folders]
        await _for_each([[one] for one in (self.playbook, *apart)], install)


def _have_same_ref(one: Checkout, other: Checkout) -> bool:
    """Whether a single look at the repository tells both commits. Two looks could straddle a push."""

    def key(checkout: Checkout) -> object:
        return checkout.source and checkout.source.git, checkout.downloads.key, checkout.assignment.revision

    return key(one) == key(other)


def _can_share_folder(one: Checkout, other: Checkout) -> bool:
    """Two Inventories that read the same path do not share, because an inventory plugin caches its hosts by path."""

    def paths(checkout: Checkout) -> set[str]:
        names = checkout.inventory.paths if checkout.inventory else None
        return {os.path.normpath(name) for name in names or ()}

    return one.content_key == other.content_key and not paths(one) & paths(other)


def _group(checkouts: list[Checkout], belong_together: Callable[[Checkout, Checkout], bool]) -> list[list[Checkout]]:
    groups: list[list[Checkout]] = []
    for checkout in checkouts:
        if group := next((group for group in groups if all(belong_together(checkout, one) for one in group)), None):
            group.append(checkout)
        else:
            groups.append([checkout])
    return groups


async def _for_each(groups: list[list[Checkout]], step: Callable[[Checkout, list[Checkout]], Awaitable[None]]) -> None:
    """Runs `step` concurrently for each group, with its first checkout and the others."""

    async def run(first: Checkout, *others: Checkout) -> None:
        with first.named_in_errors():
            await step(first, [*others])

    await gather_all(*(run(*group) for group in groups))
