"""The part of a Job or a Launch that outlives it: who ran what, and no variable, environment or inline text."""

import hashlib
import json
import re

from troupe_core import GROUP, MAX_NAME_CHARS, NAMING, PLAYBOOK_FILE_ANNOTATION, PREVIEW_LABEL
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.api.resource import AnyResource, Body

KEPT_FIELDS = ("parameters", "check", "diff", "limit", "tags", "skipTags", "startAtTask", "slices", "factCache")
MAX_RECORD_CHARS = 256 * 1024
PLAYBOOK_DIGEST_ANNOTATION = f"{GROUP}/playbook-digest"


def _record(resource: AnyResource, spec: Body, notes: Body | None = None) -> str:
    metadata = resource.metadata
    names = {key: name for key in NAMING if (name := resource.signer(key))} | (notes or {})
    owners = [owner.wire() for kind in ("CronJob", "Launch") if (owner := resource.owner(kind))]
    return json.dumps(
        {"metadata": {"labels": metadata.labels, "annotations": names, "ownerReferences": owners}, "spec": spec}
    )


def _playbook_identity(job: Job) -> Body:
    """Drift is kept for each playbook. One that is inline or uploaded has no repository to tell it from another."""
    text, file = job.body["spec"]["playbook"].get("inline"), job.metadata.annotations.get(PLAYBOOK_FILE_ANNOTATION)
    notes = {PLAYBOOK_DIGEST_ANNOTATION: hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]} if text else {}
    return notes | ({PLAYBOOK_FILE_ANNOTATION: file[:MAX_NAME_CHARS]} if file else {})


def of_job(job: Job) -> str:
    given = job.body["spec"]
    spec = {"playbook": {name: "..." if name == "inline" else value for name, value in given["playbook"].items()}}
    if source := given.get("source"):
        git = source.get("git")
        spec["source"] = source | ({"git": git | {"url": re.sub(r"(?<=://)[^/]*@", "", git["url"])}} if git else {})
    notes = _playbook_identity(job)
    whole = _record(job, spec | {name: given[name] for name in KEPT_FIELDS if name in given}, notes)
    return whole if len(whole) <= MAX_RECORD_CHARS else _record(job, spec, notes)


def of_launch(launch: Launch, shown: Body | None) -> str:
    """A parameter that status does not show is a secret, or was refused. Only its name is kept."""
    names = dict.fromkeys(launch.body["spec"].get("parameters", {}))
    return _record(launch, launch.body["spec"] | {"parameters": names | (shown or {})})


def mode_of(job: Job) -> str:
    if job.spec.list_hosts:
        return "listing"
    return "apply" if not job.spec.check else "preview" if PREVIEW_LABEL in job.metadata.labels else "check"
