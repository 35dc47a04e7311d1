"""Finds the Templates that the user may launch, and builds the Launch for `troupe rerun launch/NAME`."""

import asyncio
import time
from collections.abc import Iterable

from troupe_cli.errors import CommandError
from troupe_cli.launches import values
from troupe_cli.terminal import colourize, print_stderr
from troupe_core.api.launch import Launch
from troupe_core.api.resource import Body
from troupe_core.api.states import Reason
from troupe_core.api.template import Template
from troupe_core.client.launches import (
    find_templates_named_in_roles,
    new_launch,
    resumes_field,
    reusable_values,
    why_not_resumable,
)
from troupe_core.client.rerun import future_start
from troupe_core.client.session import Session
from troupe_core.client.template_folders import folder_of, folder_order, is_hidden
from troupe_core.kube.client import ApiError
from troupe_core.launching.parameters import Values
from troupe_core.values.phrases import counted

STATUS_WAIT_SECONDS = 10
POLL_SECONDS = 0.2


async def list_launchable(session: Session) -> list[Template]:
    """Returns the Templates that the user may launch, also if their Role names Templates and so allows no list."""
    try:
        found = await session.list(Template)
    except ApiError as error:
        if error.status != 403:
            raise
        found = await find_templates_named_in_roles(session)
    if await session.may("launch", Template.plural):
        return found
    allowed = await asyncio.gather(*(session.may("launch", Template.plural, one.name) for one in found))
    return [one for one, is_allowed in zip(found, allowed, strict=True) if is_allowed]


def select_listed(found: list[Template], folder: str | None, *, with_hidden: bool) -> list[Template]:
    """Returns the Templates to list, in the order of their folders, and says how many are hidden."""
    inside = [one for one in found if folder in (None, folder_of(one.metadata.labels))]
    listed = [one for one in inside if with_hidden or not is_hidden(one.metadata.labels)]
    if hidden := len(inside) - len(listed):
        print_stderr(colourize(f"--all also lists {counted(hidden, 'hidden Template')}", "dim"))
    return sorted(listed, key=lambda one: (folder_order(folder_of(one.metadata.labels)), one.name))


async def get_template(session: Session, name: str) -> Template:
    try:
        return await session.get(Template, name)
    except ApiError as error:
        if error.status != 403:
            raise
        raise CommandError(f"you may not use the Template '{name}'; troupe templates lists yours") from None


async def wait_for_template(session: Session, name: str) -> Template:
    """Returns the Template once it can be launched. One that was just applied may still lack its choices and key."""
    deadline, printed = time.monotonic() + STATUS_WAIT_SECONDS, None
    while not (template := await get_template(session, name)).is_launchable:
        reason, message = template.state
        if reason != Reason.WAITING_FOR_JOB and (template.is_seen or time.monotonic() > deadline):
            advice = "" if template.is_seen else "; try troupe doctor"
            raise CommandError(f"the Template '{name}' cannot be launched: {message}{advice}")
        if template.is_seen and message != printed:
            print_stderr(colourize(f"{name}: {(printed := message)}", "dim"))
        await asyncio.sleep(POLL_SECONDS)
    if template.state[0] != Reason.READY:
        print_stderr(colourize(f"{name}: {template.state[1]}", "yellow"))
    return template


def warn_of_holds(template: Template, given: Values, timing: Body) -> None:
    """Says which maintenance windows would hold the Launch, and until when."""
    if not template.status.windows:
        return
    # The libraries for schedules are slow to import, and most Templates have no window.
    from troupe_core.client.launch_holds import expect_holds

    for expected in expect_holds(template, given, timing):
        print_stderr(colourize(f"{template.name}: {expected.describe()}", "yellow"))


async def build_launch_rerun(
    session: Session,
    earlier: Launch,
    files: Iterable[str],
    *,
    resume: bool,
    failed_hosts_only: bool,
    latest: bool = False,
    name: str | None = None,
) -> Body:
    """Builds a Launch that repeats or resumes an earlier one.

    Secret parameters are asked for again, because their values are encrypted for one Launch only.
    """
    if not earlier.is_final:
        raise CommandError(f"the Launch '{earlier.name}' has not ended; wait for it, or abort it")
    if resume and (why := why_not_resumable(earlier)):
        raise CommandError(f"the Launch '{earlier.name}' {why}; without that flag, troupe rerun runs all of it")
    if resume and await session.may("list", Launch.plural):
        for other in await session.list(Launch):
            is_later = other.metadata.creation_timestamp >= earlier.metadata.creation_timestamp
            if is_later and other.steps and other.spec.resumes and other.spec.resumes.name == earlier.name:
                raise CommandError(f"the Launch '{earlier.name}' has been resumed already, by launch/{other.name}")
    resumes = resumes_field(earlier, failed_hosts_only=failed_hosts_only, latest=latest) if resume else None
    has_mixed_step = any(step.has_failed and step.hosts and step.hosts.ok for step in earlier.steps)
    if resume and not (failed_hosts_only or latest) and has_mixed_step:
        advice = "with --failed, only on those that it did not finish"
        print_stderr(f"a step that failed runs again on all its hosts; {advice}")
    template = await wait_for_template(session, earlier.spec.template_ref.name)
    kept, to_ask = reusable_values(template, earlier, resume=resume)
    given = values.complete_values(template, kept | values.parse_flags(template, (), files), also_required=to_ask)
    spec = {"resumes": resumes, "ttlSecondsAfterFinished": earlier.spec.ttl_seconds_after_finished}
    return await new_launch(session, template, given, name, **spec | future_start(earlier.body["spec"]))
