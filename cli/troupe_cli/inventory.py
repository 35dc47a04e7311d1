"""Lists the hosts and groups of an Inventory, a Template or a manifest, for `troupe inventory`.

The operator stores the lists of Inventories and of forms. Any other inventory may need a git source, plugins or
Secrets, which only an RTE (the program that runs Ansible) has. For those, this module creates a short-lived Job with
`listHosts`, which runs no task, and reads the hosts from its output.
"""

import asyncio
import contextlib
import sys
import time

from troupe_cli import local_files, render
from troupe_cli.errors import PHASE_EXIT_CODES, TIMED_OUT, CommandError
from troupe_cli.follow import QUIET_REASONS, schedule_no_status_warning
from troupe_cli.launches.templates import POLL_SECONDS, STATUS_WAIT_SECONDS, get_template
from troupe_cli.manifests import ManifestLoader
from troupe_cli.options import split_name
from troupe_cli.terminal import LogPrinter, colourize, print_stderr
from troupe_core import API_VERSION, LISTED_HOST
from troupe_core.api.cronjob import CronJob
from troupe_core.api.inventory import Inventory
from troupe_core.api.job import Job
from troupe_core.api.resource import Body
from troupe_core.api.states import Phase, Reason
from troupe_core.api.template import Template
from troupe_core.client import actions, host_lists, logs
from troupe_core.client.session import Session
from troupe_core.kube.client import ApiError, path, plural_of
from troupe_core.launching import validation
from troupe_core.launching.plan import default_listing_spec, listing_spec
from troupe_core.runtime.errors import MissingError
from troupe_core.values.phrases import generate_name_prefix, some_of

LISTING_TTL_SECONDS = 60
REFRESH_WAIT_SECONDS = 600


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


async def run_listing_job(session: Session, bodies: list[Body]) -> tuple[Job, dict[str, list[str]] | None]:
    """Run a Job with `listHosts`. Return it and each host's groups, or print why it has failed and return no hosts."""
    spec = bodies[0]["spec"] | {"ttlSecondsAfterFinished": LISTING_TTL_SECONDS}
    job = await actions.create_job(session, [bodies[0] | {"spec": spec}, *bodies[1:]])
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
    if job.status.phase == Phase.SUCCEEDED:
        return job, hosts
    print_stderr(render.format_result(job))
    return job, None


async def _list_with_job(session: Session, metadata: Body, spec: Body, output: str | None) -> int:
    """Run the Job that lists the hosts, print them, and return the exit code."""
    naming = {"generateName": f"{generate_name_prefix(metadata['name'])}hosts-", "namespace": metadata["namespace"]}
    body = {"apiVersion": API_VERSION, "kind": Job.kind, "metadata": naming, "spec": spec}
    job, hosts = await run_listing_job(session, [body])
    if hosts is not None:
        _print_hosts(hosts, output)
    return PHASE_EXIT_CODES[job.status.phase]


def _listing_spec_of(template: Template) -> Body:
    """Return the spec of a Job that lists the Template's hosts, with its parameters at their defaults."""
    if template.spec.steps:
        names = ", ".join(template.step_templates)
        raise CommandError(f"the Template '{template.name}' has steps; give the Template of one step: {names}")
    validation.check(template, {})
    return default_listing_spec(template)


async def find_owner(session: Session, given: str) -> host_lists.ListOwner:
    """Get the Inventory or the Template that an argument names. For a bare name, a Template comes first."""
    kind, name = split_name(given)
    if kind is Inventory:
        return await session.get(Inventory, name)
    if kind not in (None, Template):
        raise CommandError(f"this command takes an inventory or a template, and '{given}' is neither")
    try:
        return await get_template(session, name)
    except (CommandError, MissingError) as error:
        if kind:
            raise
        with contextlib.suppress(ApiError):
            if found := await session.kube.find(Inventory, session.namespace, name):
                return found
            if isinstance(error, MissingError):
                raise CommandError(str(error).replace("no Template", "no Inventory or Template")) from None
        raise


async def list_hosts(
    session: Session, owner: host_lists.ListOwner, chosen: tuple[str, ...], output: str | None, *, refresh: bool
) -> int:
    """List the hosts, and return the exit code. `chosen` is a value for a Template's `as: inventory` parameter."""
    parameter = owner.inventory_parameter if isinstance(owner, Template) else None
    offered = [*map(str, parameter.listed_choices or [])] if parameter else []
    if unknown := [name for name in chosen if name not in offered]:
        others = f"; it offers {some_of(offered)}" if offered else ""
        raise CommandError(f"the {owner.kind} '{owner.name}' does not let you choose '{unknown[0]}'{others}")
    if parameter and parameter.type != "list" and len(chosen) > 1:
        raise CommandError(f"the Template '{owner.name}' takes only one Inventory")
    if parameter and parameter.is_required and not chosen:
        raise CommandError(f"choose one of the Template's Inventories with --inventory: {some_of(offered)}")
    if isinstance(owner, Template):
        spec, has_picker = _listing_spec_of(owner), any(one.offers_hosts for one in owner.parameters.values())
        if chosen:
            spec["inventory"] = spec.get("inventory", {}) | {"refs": [{"name": name} for name in chosen]}
        if not (refresh and has_picker) and await session.may("create", Job.plural):
            return await _list_with_job(session, owner.body["metadata"], spec, output)
        if not has_picker:
            cause = "you may not create the Job that lists the hosts"
            raise CommandError(f"{cause}, and the Template '{owner.name}' offers no hosts")
    return await _list_stored(session, owner, "".join(chosen), output, refresh=refresh)


async def _list_stored(
    session: Session, owner: host_lists.ListOwner, chosen: str, output: str | None, *, refresh: bool
) -> int:
    """Print the stored list. If its latest refresh has failed, return the exit code of a failed Job."""
    deadline = time.monotonic() + STATUS_WAIT_SECONDS
    # The resource may have been applied a moment ago.
    while not owner.is_seen and time.monotonic() < deadline:
        await asyncio.sleep(POLL_SECONDS)
        owner = await session.get(type(owner), owner.name)
    if refresh:
        await host_lists.request_refresh(session, owner, chosen)
    found = await host_lists.read(session, owner, chosen)
    if found.refreshing:
        reason, message = owner.state
        obstacle = "" if reason in (Reason.READY, Reason.REFRESHING) else f" ({message})"
        print_stderr(colourize(f"{owner.name}: waiting until its hosts are listed{obstacle}", "dim"))
        found = await host_lists.wait_for_refresh(session, owner, chosen, found, REFRESH_WAIT_SECONDS)
    if found.refresh_time:
        _print_hosts(host_lists.groups_by_host(found), output)
    if found.refreshing or found.error or not found.refresh_time:
        cause = (not found.refreshing and found.error) or (await session.get(type(owner), owner.name)).state[1]
        old = f"; these are from {render.format_time(found.refresh_time)}" if found.refresh_time else ""
        print_stderr(colourize(f"{owner.name}: its hosts could not be listed: {cause}{old}", "red"))
        return TIMED_OUT if found.refreshing else PHASE_EXIT_CODES[Phase.FAILED]
    if not refresh:
        print_stderr(colourize(f"listed {render.format_elapsed(found.refresh_time)} ago; --refresh lists anew", "dim"))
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
    return await _list_with_job(session, body["metadata"], spec, output)
