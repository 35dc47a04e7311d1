"""Builds the Job that runs a finished Job again, on all its hosts or only on those that did not succeed."""

import re
from datetime import UTC, datetime

from troupe_core import API_VERSION, WRONG_LOG_KEY
from troupe_core.api.holds import inherit_labels
from troupe_core.api.job import RERUN_OF, Job
from troupe_core.api.resource import Body
from troupe_core.api.states import Phase, Result
from troupe_core.client import logs
from troupe_core.client.rollout_reruns import slices_for_remaining_hosts
from troupe_core.client.session import Session
from troupe_core.kube.client import ApiError
from troupe_core.launching.definitions import has_references, resolved_job, with_commits
from troupe_core.protocol.log_pages import HostRow
from troupe_core.runtime.errors import DeclinedError
from troupe_core.values.local_time import format_local_time
from troupe_core.values.phrases import generate_name_prefix, some_of

# A rerun does not get these labels. Troupe, Argo CD, Flux or Helm would take it for an object of their own.
OWNING_LABELS = re.compile(r"troupe\.run/|argocd\.|fluxcd\.io/|helm\.sh/|app\.kubernetes\.io/(instance|managed-by)")
START_FIELDS = ("startAt", "startingDeadlineSeconds")
# These fields of a Job's spec record what someone decided for that one Job.
ONE_TIME_FIELDS = ("abort", "suspend", "changesFrom", "continueRollout", "overrideWindows", *START_FIELDS)


UnfinishedHosts = dict[str, str]
"""Maps each host that did not succeed to its result, such as `failed` or `unreachable`."""


def describe_hosts(hosts: UnfinishedHosts) -> str:
    """Tells the user which hosts the rerun will run on, grouped by their earlier result."""
    results = dict.fromkeys(hosts.values())
    kinds = (f"{some_of([host for host in hosts if hosts[host] == result])} ({result})" for result in results)
    return f"runs on {len(hosts)} host{'s' * (len(hosts) != 1)}: {'; '.join(kinds)}"


async def unfinished_hosts(session: Session, job: Job, *, with_unknown: bool) -> UnfinishedHosts:
    """Fetches the Job's host results from the operator, and picks the hosts to run again."""
    try:
        rows = await logs.hosts(session, job)
    except ApiError as error:
        if WRONG_LOG_KEY not in str(error):
            raise
        rows = []  # The database no longer has the Job, but its status may still name the failed hosts.
    return select_unfinished_hosts(rows, job, with_unknown=with_unknown)


def select_unfinished_hosts(rows: list[HostRow], job: Job, *, with_unknown: bool) -> UnfinishedHosts:
    """Picks the hosts whose result is not `ok`, and raises DeclinedError rather than guess at a result.

    A host whose result never arrived may have finished, so running it again needs `with_unknown`.
    """
    counts, named = job.status.hosts, job.status.failed_hosts or []
    unfinished = {row["host"]: row["result"] for row in rows if row["result"] != Result.OK}
    if len(rows) < (counts.total if counts else 1):
        # Some rows are missing. The status can stand in for them only if it accounts for every host.
        if not (counts and counts.total == counts.ok + len(named)):
            known = f", only that {', '.join(named)} failed" if named else ""
            whole = "without --failed, troupe rerun runs all its hosts"
            raise DeclinedError(f"the host results of '{job.name}' are not known{known}; {whole}")
        rows, unfinished = [], dict.fromkeys(named, Result.FAILED)
    unknown = [row["host"] for row in rows if row["lost"] or row["result"] in (Result.PENDING, Result.RUNNING)]
    if unknown and not with_unknown:
        flag = "check them, and add --unknown to run them too"
        raise DeclinedError(f"it is not known how '{job.name}' ended on {some_of(unknown)}, which may be done; {flag}")
    if not unfinished:
        raise DeclinedError(f"every host of '{job.name}' succeeded")
    return unfinished


def future_start(spec: Body) -> Body:
    """Returns the start time and deadline in a Job's or Launch's spec, if that time has not come yet.

    A rerun keeps those, or a change that was planned for the night would run by day.
    """
    is_ahead = "startAt" in spec and datetime.fromisoformat(spec["startAt"]) > datetime.now(UTC)
    return {name: spec[name] for name in START_FIELDS if is_ahead and name in spec}


def describe_timing(earlier: Body, rerun: Body) -> list[str]:
    """Compares the two specs, and says when the rerun starts if the earlier one had a start time or an override."""
    notes = []
    if "startAt" in rerun:
        notes.append(f"the rerun waits until {format_local_time(datetime.fromisoformat(rerun['startAt']))}")
    elif "startAt" in earlier:
        notes.append("the earlier start time has passed, so the rerun waits for none")
    if earlier.get("overrideWindows") and not rerun.get("overrideWindows"):
        notes.append("the earlier override is not copied, so maintenance windows apply to the rerun")
    return notes


def check_repeatable(job: Job) -> None:
    """Raises DeclinedError, with advice, if this Job cannot be rerun."""
    if job.launch:  # A copy of a step would lack the Launch's secret parameters and the outputs of earlier steps.
        launch = f"launch/{job.launch.name}"
        raise DeclinedError(
            f"the Job '{job.name}' is a step; use: troupe rerun --failed {launch} for its failed hosts,"
            f" or troupe rerun --resume {launch} for the whole step"
        )
    if not job.is_final:
        raise DeclinedError(f"the Job '{job.name}' has not ended; wait for it, or abort it")
    if job.status.queue_time and has_references(resolved_job(job).body["spec"]):
        raise DeclinedError(
            f"the Project and Inventories that the Job '{job.name}' used are not known; create a new Job"
        )


async def build_rerun(session: Session, job: Job, hosts: UnfinishedHosts | None, new_name: str | None = None) -> Body:
    """Builds the rerun's manifest, pinned to the Project, the Inventories and the git commits that the Job used.

    With `hosts`, the rerun is limited to those, and resumes from the state that the Job saved for them.
    """
    commits = {one.name: one.revision for one in job.status.inventories or []}
    spec = with_commits(resolved_job(job).body["spec"], job.status.revision, commits)
    spec = {name: value for name, value in spec.items() if name not in ONE_TIME_FIELDS} | future_start(spec)
    reference = {"name": job.name, "uid": job.uid}
    if hosts:
        first_hosts = (job.spec.resumes or job.spec).hosts
        spec |= {"hosts": [*hosts], "resumes": reference | ({"hosts": first_hosts} if first_hosts else {})}
        spec |= slices_for_remaining_hosts(job)
    elif job.status.phase != Phase.SUCCEEDED:
        # `changesFrom` makes the rerun fire the handlers that the failed Job still had to run. A Job that was never
        # queued has no such record, so the rerun goes back to the Job before it.
        earlier = None if job.status.queue_time else job.body["spec"].get("changesFrom")
        spec["changesFrom"] = earlier or reference
    if job.status.queue_time:
        # The Job was queued, so its dependencies all succeeded. The rerun must not wait for one that has since been
        # deleted, and gets that one's outputs from this Job instead.
        needs = spec.pop("dependsOn", [])
        if kept := [one for one in needs if await session.kube.find(Job, job.namespace, one["name"])]:
            spec["dependsOn"] = kept
        if kept != needs or job.spec.inherits_from:
            spec["inheritsFrom"] = reference
    labels = {name: value for name, value in job.metadata.labels.items() if not OWNING_LABELS.search(name)}
    metadata = {
        **({"name": new_name} if new_name else {"generateName": generate_name_prefix(job.original_name)}),
        "namespace": job.namespace,
        "labels": labels,
        "annotations": {RERUN_OF: job.original_name} | inherit_labels(job.label_sources, labels),
    }
    return {"apiVersion": API_VERSION, "kind": Job.kind, "metadata": metadata, "spec": spec}
