"""Builds the Job that runs a finished one again."""

import re
from collections import Counter

from troupe_cli import logs
from troupe_cli.errors import CommandError
from troupe_cli.manifests import prefix_for
from troupe_cli.session import Session
from troupe_core import API_VERSION, GROUP, WRONG_LOG_KEY
from troupe_core.kube.client import ApiError, Body, is_final, path

RERUN_ANNOTATION = f"{GROUP}/rerun-of"
# Labels by which another program would take the copy for its own.
OWNING_LABELS = re.compile(r"troupe\.run/|argocd\.|fluxcd\.io/|helm\.sh/|app\.kubernetes\.io/(instance|managed-by)")
NAMES_SHOWN = 20


def _named(rows: list[Body]) -> str:
    more = f" and {len(rows) - NAMES_SHOWN} more" if len(rows) > NAMES_SHOWN else ""
    return ", ".join(row["host"] for row in rows[:NAMES_SHOWN]) + more


def describe(rows: list[Body]) -> str:
    results = Counter(row["result"] for row in rows)
    kinds = (f"{_named([row for row in rows if row['result'] == result])} ({result})" for result in results)
    return f"runs on {len(rows)} host{'s' * (len(rows) != 1)}: {'; '.join(kinds)}"


async def unfinished_hosts(session: Session, job: Body, *, with_unknown: bool) -> list[Body]:
    """The rows of the hosts that are not `ok`. It never takes a host's result for granted."""
    name, status = job["metadata"]["name"], job["status"]
    try:
        rows = await logs.hosts(session, job)
    except ApiError as error:
        if WRONG_LOG_KEY not in str(error):
            raise
        rows = []
    if rows and "lost" not in rows[0]:  # It would not know `spec.hosts`, and so would run all hosts.
        raise CommandError("the operator is from an older release than this command; upgrade it first")
    counts, named = status.get("hosts", {}), status.get("failedHosts", [])
    if len(rows) < counts.get("total", 1):
        if not (counts and counts["total"] == counts["ok"] + len(named)):
            known = f", only that {', '.join(named)} failed" if named else ""
            whole = "without --failed, troupe rerun runs all its hosts"
            raise CommandError(f"the host results of '{name}' are not known{known}; {whole}")
        rows = [{"host": host, "result": "failed", "lost": False} for host in named]
    unknown = [row for row in rows if row["lost"] or row["result"] in ("pending", "running")]
    if unknown and not with_unknown:
        flag = "check them, and add --unknown to run them too"
        raise CommandError(f"it is not known how '{name}' ended on {_named(unknown)}, which may be done; {flag}")
    if not (unfinished := [row for row in rows if row["result"] != "ok"]):
        raise CommandError(f"every host of '{name}' succeeded")
    return unfinished


def check_ended(job: Body) -> None:
    if not is_final(job):
        raise CommandError(f"the Job '{job['metadata']['name']}' has not ended; wait for it, or abort it")


async def copy_of(session: Session, job: Body, hosts: list[Body] | None) -> Body:
    """At the same commit. Given hosts, it goes on with those from where the Job ended."""
    metadata, status = job["metadata"], job["status"]
    spec = {name: value for name, value in job["spec"].items() if name not in ("abort", "suspend")}
    itself = {"name": metadata["name"], "uid": metadata["uid"]}
    if "revision" in status:
        spec["source"] = spec["source"] | {"git": spec["source"]["git"] | {"ref": status["revision"]}}
    if hosts:
        bound = spec.get("resumes", spec).get("hosts")
        spec |= {"hosts": [row["host"] for row in hosts], "resumes": itself | ({"hosts": bound} if bound else {})}
    if "queueTime" in status:  # Only then have its dependencies all succeeded.
        needs = spec.pop("dependsOn", [])
        kept = [one for one in needs if await session.kube.get(path("jobs", metadata["namespace"], one["name"]))]
        if kept:
            spec["dependsOn"] = kept
        if kept != needs or "inheritsFrom" in spec:
            spec["inheritsFrom"] = itself
    original = metadata.get("annotations", {}).get(RERUN_ANNOTATION, metadata["name"])
    copied = {
        "generateName": prefix_for(original),
        "namespace": metadata["namespace"],
        "labels": {name: value for name, value in metadata.get("labels", {}).items() if not OWNING_LABELS.search(name)},
        "annotations": {RERUN_ANNOTATION: original},
    }
    return {"apiVersion": API_VERSION, "kind": "Job", "metadata": copied, "spec": spec}
