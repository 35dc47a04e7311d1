"""Lists the hosts and groups of a Template or a manifest, for `troupe inventory`.

The inventory may need a git source, plugins or Secrets, which only an RTE (the program that runs Ansible) has. So this
module creates a short-lived Job with `listHosts`, which runs no task, and reads the hosts from its output.
"""

import sys

from troupe_cli import local_files, render
from troupe_cli.errors import PHASE_EXIT_CODES, CommandError
from troupe_cli.follow import QUIET_REASONS, schedule_no_status_warning
from troupe_cli.manifests import ManifestLoader
from troupe_cli.terminal import LogPrinter, colourize, print_stderr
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
from troupe_core.values.phrases import generate_name_prefix

LISTING_TTL_SECONDS = 60


def _print_hosts(hosts: dict[str, list[str]], output: str | None) -> None:
    """Print the hosts. `hosts` maps each host to its groups."""
    if not output:
        render.print_table(("HOST", "GROUPS"), ((host, ", ".join(groups)) for host, groups in hosts.items()))
        return
    members: dict[str, list[str]] = {}
    for host, groups in hosts.items():
        for group in groups:
            members.setdefault(group, []).append(host)
    render.print_resource({"hosts": [*hosts], "groups": members}, output)


async def _run_listing_job(session: Session, metadata: Body, spec: Body, output: str | None) -> int:
    """Run the Job that lists the hosts, print them, and return the exit code."""
    naming = {"generateName": f"{generate_name_prefix(metadata['name'])}hosts-", "namespace": metadata["namespace"]}
    spec = spec | {"ttlSecondsAfterFinished": LISTING_TTL_SECONDS}
    body = {"apiVersion": API_VERSION, "kind": Job.kind, "metadata": naming, "spec": spec}
    job = await actions.create_job(session, [body])
    warning, last_message = schedule_no_status_warning(job), None
    async for job in session.changes(job):  # noqa: B020
        if job.status.phase:
            warning.cancel()
        if not (job.is_final or job.status.reason in QUIET_REASONS or job.status.message == last_message):
            print_stderr(colourize(f"{job.name}: {(last_message := job.status.message)}", "dim"))
    hosts, printer = {}, LogPrinter(sys.stderr, sliced=False)
    async for events in logs.events(session, job, {}, follow=False, on_outage=print_stderr):
        printer.print([event for event in events if event["kind"] != LISTED_HOST])
        for event in (event for event in events if event["kind"] == LISTED_HOST):
            # The line of a listed host ends in a tab and its groups, separated by commas.
            hosts[event["host"] or ""] = [*filter(None, event["stdout"].rstrip("\n").rpartition("\t")[2].split(","))]
    _print_hosts(hosts, output) if job.status.phase == Phase.SUCCEEDED else print_stderr(render.format_result(job))
    return PHASE_EXIT_CODES[job.status.phase]


def _listing_spec_of(template: Template) -> Body:
    """Return the spec of a Job that lists the Template's hosts, with its parameters at their defaults."""
    if template.spec.steps:
        names = ", ".join(template.step_templates)
        raise CommandError(f"the Template '{template.name}' has steps; give the Template of one step: {names}")
    validation.check(template, {})
    return default_listing_spec(template)


async def list_template_hosts(session: Session, template: Template, output: str | None) -> int:
    """List a Template's hosts. A user who may not create Jobs gets the choices of its hosts parameter instead."""
    spec = _listing_spec_of(template)
    if await session.may("create", Job.plural):
        return await _run_listing_job(session, template.body["metadata"], spec, output)
    host_parameters = (name for name, one in template.parameters.items() if one.choices_from and one.choices_from.hosts)
    if (hosts := template.found_choices.get(next(host_parameters, ""))) is None:
        raise CommandError(
            f"you may not create the Job that lists the hosts, and the Template '{template.name}' offers no hosts"
        )
    print_stderr("You may not create Jobs, so these are the hosts that the Template offers, without their groups.")
    _print_hosts({host: [] for host in hosts}, output)
    return 0


async def list_manifest_hosts(session: Session, text: str, name: str, output: str | None) -> int:
    """List the hosts of the Job, CronJob or Template in `text`, without creating it. `name` is the file's name."""
    documents = (one for one in local_files.parse_yaml(text, name, ManifestLoader) if isinstance(one, dict))
    kinds = Job.kind, CronJob.kind, Template.kind
    found = [one for one in documents if one.get("apiVersion") == API_VERSION and one.get("kind") in kinds]
    if len(found) != 1 or not isinstance(metadata := found[0].get("metadata"), dict):
        raise CommandError(f"{name} must hold exactly one Job, CronJob or Template of {API_VERSION}")
    # A dry run validates the manifest and fills in its defaults. It gets a new name, since its own may be taken.
    dry_run = found[0] | {"metadata": {"generateName": generate_name_prefix(str(metadata.get("name", "")))[:40]}}
    where = path(plural_of(dry_run), str(metadata.get("namespace", session.namespace)))
    body = await session.kube.call("POST", where, dry_run, query={"dryRun": "All", "fieldValidation": "Strict"})
    if launch := body["spec"].get("launch"):
        raise CommandError(f"the CronJob launches a Template; use: troupe inventory {launch['templateRef']['name']}")
    if body["kind"] == Template.kind:
        spec = _listing_spec_of(Template(body | {"metadata": body["metadata"] | {"resourceVersion": "0"}}))
    else:
        spec = listing_spec(body["spec"].get("jobTemplate", body)["spec"])
    return await _run_listing_job(session, body["metadata"], spec, output)
