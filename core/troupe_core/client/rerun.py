"""Builds the Job that runs a finished one again."""

import re

from troupe_core import API_VERSION, WRONG_LOG_KEY
from troupe_core.api.job import RERUN_OF, Job
from troupe_core.api.resource import Body
from troupe_core.api.states import Phase, Result
from troupe_core.client import logs
from troupe_core.client.session import Session
from troupe_core.kube.client import ApiError
from troupe_core.protocol.pages import HostRow
from troupe_core.runtime.errors import DeclinedError
from troupe_core.values.wording import prefix_for, some_of

# Labels by which another program would take the copy for its own.
OWNING_LABELS = re.compile(r"troupe\.run/|argocd\.|fluxcd\.io/|helm\.sh/|app\.kubernetes\.io/(instance|managed-by)")


Unfinished = dict[str, str]
"""Each host's result."""


def describe(hosts: Unfinished) -> str:
    results = dict.fromkeys(hosts.values())
    kinds = (f"{some_of([host for host in hosts if hosts[host] == result])} ({result})" for result in results)
    return f"runs on {len(hosts)} host{'s' * (len(hosts) != 1)}: {'; '.join(kinds)}"


async def unfinished_hosts(session: Session, job: Job, *, with_unknown: bool) -> Unfinished:
    try:
        rows = await logs.hosts(session, job)
    except ApiError as error:
        if WRONG_LOG_KEY not in str(error):
            raise
        rows = []
    if rows and "lost" not in rows[0]:  # It would not know `spec.hosts`, and so would run all hosts.
        raise DeclinedError("the operator is from an older release than this command; upgrade it first")
    return unfinished_among(rows, job, with_unknown=with_unknown)


def unfinished_among(rows: list[HostRow], job: Job, *, with_unknown: bool) -> Unfinished:
    """The hosts that are not `ok`. It never takes a host's result for granted."""
    counts, named = job.status.hosts, job.status.failed_hosts or []
    unfinished = {row["host"]: row["result"] for row in rows if row["result"] != Result.OK}
    if len(rows) < (counts.total if counts else 1):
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


def check_repeatable(job: Job) -> None:
    if job.launch:  # A copy would lack its secret parameters and the outputs of earlier steps.
        launch = f"launch/{job.launch.name}"
        raise DeclinedError(
            f"the Job '{job.name}' is a step; use: troupe rerun --failed {launch} for its failed hosts,"
            f" or troupe rerun --resume {launch} for the whole step"
        )
    if not job.is_final:
        raise DeclinedError(f"the Job '{job.name}' has not ended; wait for it, or abort it")


async def copy_of(session: Session, job: Job, hosts: Unfinished | None) -> Body:
    """At the same commit. Given hosts, it goes on with those from where the Job ended."""
    spec = {name: value for name, value in job.body["spec"].items() if name not in ("abort", "suspend", "changesFrom")}
    itself = {"name": job.name, "uid": job.uid}
    if job.status.revision:
        spec["source"] = spec["source"] | {"git": spec["source"]["git"] | {"ref": job.status.revision}}
    if hosts:
        bound = (job.spec.resumes or job.spec).hosts
        spec |= {"hosts": [*hosts], "resumes": itself | ({"hosts": bound} if bound else {})}
    elif job.status.phase != Phase.SUCCEEDED:
        # A Job that was never queued has not taken over the changes of the one before it.
        earlier = None if job.status.queue_time else job.body["spec"].get("changesFrom")
        spec["changesFrom"] = earlier or itself
    if job.status.queue_time:  # Only then have its dependencies all succeeded.
        needs = spec.pop("dependsOn", [])
        if kept := [one for one in needs if await session.kube.find(Job, job.namespace, one["name"])]:
            spec["dependsOn"] = kept
        if kept != needs or job.spec.inherits_from:
            spec["inheritsFrom"] = itself
    copied = {
        "generateName": prefix_for(job.original_name),
        "namespace": job.namespace,
        "labels": {name: value for name, value in job.metadata.labels.items() if not OWNING_LABELS.search(name)},
        "annotations": {RERUN_OF: job.original_name},
    }
    return {"apiVersion": API_VERSION, "kind": Job.kind, "metadata": copied, "spec": spec}
