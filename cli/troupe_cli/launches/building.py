"""Finds Templates, and builds a Launch of one."""

import asyncio
import secrets
import time
from collections.abc import Iterable

from troupe_cli.errors import CommandError
from troupe_cli.launches import values
from troupe_cli.session import Session
from troupe_cli.terminal import note, paint
from troupe_core import API_VERSION, GROUP
from troupe_core.api.launch import Launch
from troupe_core.api.resource import Body
from troupe_core.api.states import Phase, Reason
from troupe_core.api.template import Template
from troupe_core.kube.client import ApiError
from troupe_core.launching.parameters import Values

UNSEEN_SECONDS = 10
LOOK_AGAIN_SECONDS = 0.2


async def _named_in_roles(session: Session) -> list[Template]:
    """A Role with resourceNames allows no list, but the API server tells what it names."""
    where = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews"
    rules = (await session.kube.call("POST", where, {"spec": {"namespace": session.namespace}}))["status"]
    names = {
        name
        for rule in rules["resourceRules"]
        if {GROUP, "*"} & {*rule.get("apiGroups", [])} and {Template.plural, "*"} & {*rule.get("resources", [])}
        if {"get", "*"} & {*rule["verbs"]}
        for name in rule.get("resourceNames", [])
    }
    found = await asyncio.gather(*(session.kube.find(Template, session.namespace, name) for name in sorted(names)))
    return [*filter(None, found)]


async def launchable(session: Session) -> list[Template]:
    try:
        found = await session.list(Template)
    except ApiError as error:
        if error.status != 403:
            raise
        found = await _named_in_roles(session)
    if await session.may("launch", Template.plural):
        return found
    allowed = await asyncio.gather(*(session.may("launch", Template.plural, one.name) for one in found))
    return [one for one, is_allowed in zip(found, allowed, strict=True) if is_allowed]


async def get_template(session: Session, name: str) -> Template:
    try:
        return await session.get(Template, name)
    except ApiError as error:
        if error.status != 403:
            raise
        raise CommandError(f"you may not use the Template '{name}'; troupe templates lists yours") from None


async def ready_template(session: Session, name: str) -> Template:
    """One that has just been applied gets its choices and its key in a moment."""
    patience, told = time.monotonic() + UNSEEN_SECONDS, None
    while (template := await get_template(session, name)).state[0] != Reason.READY:
        reason, message = template.state
        if reason != Reason.WAITING_FOR_JOB and (template.is_seen or time.monotonic() > patience):
            advice = "" if template.is_seen else "; try troupe doctor"
            raise CommandError(f"the Template '{name}' cannot be launched: {message}{advice}")
        if template.is_seen and message != told:
            note(paint(f"{name}: {(told := message)}", "dim"))
        await asyncio.sleep(LOOK_AGAIN_SECONDS)
    return template


async def new_launch(session: Session, template: Template, given: Values, name: str | None, **spec: object) -> Body:
    """The name is chosen here, since a secret is bound to it."""
    name, by = name or f"{template.name[:56].rstrip('.-')}-{secrets.token_hex(3)}", await session.me()
    sent = dict(given)
    for secret in (one for one in given if template.parameters[one].type == "secret"):
        from troupe_core.security.secret_parameters import Place, encrypt  # It takes a moment to load.

        sent[secret] = encrypt(template.status.key or {}, Place(template.namespace, name, by, secret), given[secret])
    spec = {"templateRef": {"name": template.name}, "by": by, "parameters": sent or None} | spec
    return {
        "apiVersion": API_VERSION,
        "kind": Launch.kind,
        "metadata": {"name": name, "namespace": template.namespace},
        "spec": {field: value for field, value in spec.items() if value is not None},
    }


async def again(session: Session, earlier: Launch, files: Iterable[str], *, resume: bool) -> Body:
    """Its secrets open for no other Launch, so they are given anew."""
    if not earlier.is_final:
        raise CommandError(f"the Launch '{earlier.name}' has not ended; wait for it, or abort it")
    if resume and (earlier.status.phase == Phase.SUCCEEDED or not earlier.steps):
        why = "has succeeded" if earlier.steps else "never began"
        raise CommandError(f"the Launch '{earlier.name}' {why}; without --resume, troupe rerun runs all of it")
    if resume and await session.may("list", Launch.plural):
        for other in await session.list(Launch):
            is_later = other.metadata.creation_timestamp >= earlier.metadata.creation_timestamp
            if is_later and other.steps and other.spec.resumes and other.spec.resumes.name == earlier.name:
                raise CommandError(f"the Launch '{earlier.name}' has been resumed already, by launch/{other.name}")
    template, sent = await ready_template(session, earlier.spec.template_ref.name), earlier.spec.parameters or {}
    shown = earlier.status.parameters or {}
    secret_now = {name for name, one in template.parameters.items() if one.type == "secret"}
    hidden = secret_now | (sent.keys() - shown.keys() if earlier.steps else set())
    kept = {name: value for name, value in (shown if resume else sent).items() if name not in hidden}
    given = values.completed(
        template, kept | values.from_flags(template, (), files), also_required=hidden & sent.keys()
    )
    return await new_launch(
        session,
        template,
        given,
        None,
        resumes={"name": earlier.name} if resume else None,
        ttlSecondsAfterFinished=earlier.spec.ttl_seconds_after_finished,
    )
