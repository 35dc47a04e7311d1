"""One call of the API, with the lookups that narrow the shared caches to what the caller's token may see."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass

from troupe_core.api.launch import Launch
from troupe_core.api.template import Template
from troupe_web.console.awx_api import job_ids
from troupe_web.console.awx_api.backend import Backend
from troupe_web.console.awx_api.catalog import Entry
from troupe_web.console.awx_api.errors import RefusalError
from troupe_web.console.awx_api.launch_store import ApiLaunch, LaunchRow
from troupe_web.console.awx_api.models import V2
from troupe_web.context import RequestContext


def only_entry(found: list[Entry[Template]]) -> Entry[Template]:
    if len(found) > 1:
        names = " and ".join(sorted(entry.resource.key for entry in found))
        raise RefusalError(409, f"the Templates {names} have the same id or name; change their annotations")
    return found[0]


@dataclass(frozen=True)
class Call(RequestContext):
    """What a handler receives. Its `viewer` is the token's ServiceAccount, or anonymous if the route is public."""

    backend: Backend
    reference: str
    """The id or the name in the request's path."""

    @property
    def id(self) -> int:
        return int(self.reference)

    @property
    def is_for_workflow(self) -> bool:
        """Whether the path is that of workflow jobs or their templates, which share their handlers with plain ones."""
        return self.request.path.startswith(f"{V2}/workflow_job")

    def no_such(self, what: str) -> RefusalError:
        """Terraform takes a job's 404 as a reason to launch it again, so a job that is not found gets a 410."""
        return RefusalError(410, f"there is no {what} {self.reference} that this token may read, or it has expired")

    async def visible_templates(self, entries: list[Entry[Template]]) -> list[Entry[Template]]:
        """Returns the entries that the token may get."""
        checks = (self._may(one.resource.namespace, "get", Template.plural, one.resource.name) for one in entries)
        return [entry for entry, is_allowed in zip(entries, await asyncio.gather(*checks), strict=True) if is_allowed]

    async def listed_templates(self, entries: list[Entry[Template]]) -> list[Entry[Template]]:
        """Like `visible_templates`, but skips namespaces whose Launches are hidden, to save a check for each entry."""
        namespaces = {entry.resource.namespace for entry in entries}
        usable = {name for name in namespaces if await self._may(name, "get", Launch.plural)}
        return await self.visible_templates([entry for entry in entries if entry.resource.namespace in usable])

    async def referenced_templates(self) -> list[Entry[Template]]:
        """Returns the Templates that the path may mean, whoever may see them."""
        entries = await self.backend.catalog.templates.all()
        return [one for one in entries if one.is_workflow == self.is_for_workflow and one.is_called(self.reference)]

    async def get_template(self) -> Entry[Template]:
        if not (found := await self.visible_templates(await self.referenced_templates())):
            raise RefusalError(404, "there is no such template that this token may see")
        return only_entry(found)

    async def _may(self, namespace: str, verb: str, plural: str, name: str = "") -> bool:
        return await self.viewer.in_namespace(namespace).may(verb, plural, name)

    async def _may_follow(self, namespace: str, template: str) -> bool:
        """A job names its template and leads to its output, so the right to get Launches is not enough."""
        return await self._may(namespace, "get", Launch.plural) and (
            await self._may(namespace, "get", Template.plural, template)
            or await self._may(namespace, "approve", Template.plural, template)
        )

    async def visible_launches(self, rows: Iterable[LaunchRow]) -> list[LaunchRow]:
        rows = list(rows)
        allowed = {key for key in {(row.namespace, row.template) for row in rows} if await self._may_follow(*key)}
        return [row for row in rows if (row.namespace, row.template) in allowed]

    async def find_launch(self, job_id: int, *, is_current: bool = False) -> ApiLaunch | None:
        """Returns the Launch that has this id, or that may have a step with it.

        It normally comes from memory, which is a moment behind. With `is_current`, an unfinished one is read anew.
        """
        store, names = self.backend.launches, job_ids.possible_launch_names(job_id)
        if mirrored := await store.mirrors.named(names):
            if not (rows := await self.visible_launches(mirrored)):
                return None
            if rows[0].finished or not is_current:
                return rows[0].parse()
            namespaces, names = [rows[0].namespace], [job_ids.launch_name(rows[0].id)]
        else:  # Another replica has only just created the Launch, or it has been deleted.
            namespaces = await self.visible_namespaces()
        for namespace in namespaces:
            if (found := await store.read(namespace, names)) and await self._may_follow(namespace, found.template):
                return found
        return None
