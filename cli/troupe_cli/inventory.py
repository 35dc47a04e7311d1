"""Lists hosts and groups through a Job with `listHosts`, since only an RTE has the source and the Secrets."""

import sys

from troupe_cli import local_files, render
from troupe_cli.errors import ENDING_CODES, CommandError
from troupe_cli.follow import QUIET_REASONS, warn_if_unseen
from troupe_cli.manifests import ManifestLoader
from troupe_cli.terminal import LogPrinter, note, paint
from troupe_core import API_VERSION, LISTED_HOST
from troupe_core.api.cronjob import CronJob
from troupe_core.api.job import Job
from troupe_core.api.resource import Body
from troupe_core.api.states import Phase
from troupe_core.api.template import Template
from troupe_core.client import actions, logs
from troupe_core.client.session import Session
from troupe_core.kube.client import path, plural_of
from troupe_core.launching import validation
from troupe_core.launching.plan import default_listing_spec, listing_spec
from troupe_core.values.wording import prefix_for

KEPT_SECONDS = 60


def _show(hosts: dict[str, list[str]], output: str | None) -> None:
    if not output:
        render.table(("HOST", "GROUPS"), ((host, ", ".join(groups)) for host, groups in hosts.items()))
        return
    members: dict[str, list[str]] = {}
    for host, groups in hosts.items():
        for group in groups:
            members.setdefault(group, []).append(host)
    render.resource({"hosts": [*hosts], "groups": members}, output)


async def _list(session: Session, metadata: Body, spec: Body, output: str | None) -> int:
    naming = {"generateName": f"{prefix_for(metadata['name'])}hosts-", "namespace": metadata["namespace"]}
    spec = spec | {"ttlSecondsAfterFinished": KEPT_SECONDS}
    job = await actions.create_job(
        session, [{"apiVersion": API_VERSION, "kind": Job.kind, "metadata": naming, "spec": spec}]
    )
    warning, told = warn_if_unseen(job), None
    async for job in session.changes(job):  # noqa: B020
        if job.status.phase:
            warning.cancel()
        if not (job.is_final or job.status.reason in QUIET_REASONS or job.status.message == told):
            note(paint(f"{job.name}: {(told := job.status.message)}", "dim"))
    hosts, printer = {}, LogPrinter(sys.stderr, sliced=False)
    async for events in logs.events(session, job, {}, follow=False, on_outage=note):
        printer.print([event for event in events if event["kind"] != LISTED_HOST])
        for event in (event for event in events if event["kind"] == LISTED_HOST):
            hosts[event["host"] or ""] = [*filter(None, event["stdout"].rstrip("\n").rpartition("\t")[2].split(","))]
    if job.status.hosts and not hosts:
        raise CommandError("the operator is from an older release than this command; upgrade it first")
    _show(hosts, output) if job.status.phase == Phase.SUCCEEDED else note(render.ending(job))
    return ENDING_CODES[job.status.phase]


def _spec_of(template: Template) -> Body:
    if template.spec.steps:
        raise CommandError(
            f"the Template '{template.name}' has steps; ask for one of {', '.join(template.step_templates)}"
        )
    validation.check(template, {})
    return default_listing_spec(template)


async def of_template(session: Session, template: Template, output: str | None) -> int:
    spec = _spec_of(template)
    if await session.may("create", Job.plural):
        return await _list(session, template.body["metadata"], spec, output)
    offering = (name for name, one in template.parameters.items() if one.choices_from and one.choices_from.hosts)
    if (hosts := template.found_choices.get(next(offering, ""))) is None:
        raise CommandError(
            f"you may not create the Job that lists them, and the Template '{template.name}' offers no hosts"
        )
    note("You may not create Jobs, so these are the hosts that the Template offers, without their groups.")
    _show({host: [] for host in hosts}, output)
    return 0


async def of_manifest(session: Session, text: str, name: str, output: str | None) -> int:
    documents = (one for one in local_files.parse_yaml(text, name, ManifestLoader) if isinstance(one, dict))
    kinds = Job.kind, CronJob.kind, Template.kind
    found = [one for one in documents if one.get("apiVersion") == API_VERSION and one.get("kind") in kinds]
    if len(found) != 1 or not isinstance(metadata := found[0].get("metadata"), dict):
        raise CommandError(f"{name} must hold exactly one Job, CronJob or Template of {API_VERSION}")
    # A dry run checks it, and fills in its defaults. Under its own name it might exist already.
    trial = found[0] | {"metadata": {"generateName": prefix_for(str(metadata.get("name", "")))[:40]}}
    where = path(plural_of(trial), str(metadata.get("namespace", session.namespace)))
    body = await session.kube.call("POST", where, trial, query={"dryRun": "All", "fieldValidation": "Strict"})
    if launch := body["spec"].get("launch"):
        raise CommandError(f"it launches a Template: troupe inventory {launch['templateRef']['name']}")
    if body["kind"] == Template.kind:
        spec = _spec_of(Template(body | {"metadata": body["metadata"] | {"resourceVersion": "0"}}))
    else:
        spec = listing_spec(body["spec"].get("jobTemplate", body)["spec"])
    return await _list(session, body["metadata"], spec, output)
