"""Builds the record of a Job or a Launch: the part of its manifest that history keeps after the resource is deleted.

A record says who ran what. It leaves out variables, environment and inline playbook text, which may hold secrets. Of
an ad hoc command it keeps the line that describes it. It is stored as JSON in the column `about`.
"""

import hashlib
import json
import re

from troupe_core import GROUP, MAX_NAME_CHARS, NAMING, PLAYBOOK_FILE_ANNOTATION, PREVIEW_LABEL
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.api.resource import AnyResource, Body
from troupe_core.launching.definitions import resolved_job
from troupe_core.values.ad_hoc import ad_hoc_comment

KEPT_FIELDS = (
    "parameters",
    "check",
    "diff",
    "limit",
    "hostPattern",
    "tags",
    "skipTags",
    "startAtTask",
    "slices",
    "factCache",
    "startAt",
)
MAX_RECORD_CHARS = 256 * 1024
PLAYBOOK_DIGEST_ANNOTATION = f"{GROUP}/playbook-digest"


def _encode_record(resource: AnyResource, spec: Body, extra_annotations: Body) -> str:
    # Of the resource's own annotations, only those that say who created, aborted or resumed it are kept.
    annotations = {key: name for key in NAMING if (name := resource.printable_annotation(key))} | extra_annotations
    owners = [owner.wire() for kind in ("CronJob", "Launch") if (owner := resource.owner(kind))]
    metadata = {"labels": resource.metadata.labels, "annotations": annotations, "ownerReferences": owners}
    return json.dumps({"metadata": metadata, "spec": spec})


def remove_login(url: str) -> str:
    """Returns a git URL without the user name and password that it may have."""
    return re.sub(r"(?<=://)[^/]*@", "", url)


def _identify_playbook(job: Job) -> Body:
    """Returns annotations that identify an inline or uploaded playbook, which has no repository to identify it.

    Drift is tracked for each playbook, so `troupe_identify_playbook` reads these.
    """
    text, file = job.body["spec"]["playbook"].get("inline"), job.metadata.annotations.get(PLAYBOOK_FILE_ANNOTATION)
    found = {PLAYBOOK_DIGEST_ANNOTATION: hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]} if text else {}
    return found | ({PLAYBOOK_FILE_ANNOTATION: file[:MAX_NAME_CHARS]} if file else {})


def build_job_record(job: Job) -> str:
    """Returns the Job's record. If that would be too large, it keeps only the playbook, its source and an override."""
    given = resolved_job(job).body["spec"]
    spec = {name: given[name] for name in ("playbook", "overrideWindows") if name in given}
    if inline := given["playbook"].get("inline"):
        spec["playbook"] = {"inline": ad_hoc_comment(inline) or "..."}
    if source := given.get("source"):
        git = source.get("git")
        spec["source"] = source | ({"git": git | {"url": remove_login(git["url"])}} if git else {})
    if inventories := (given.get("inventory") or {}).get("resolved"):
        spec["inventory"] = {"refs": [{"name": one["name"]} for one in inventories]}
    annotations = _identify_playbook(job)
    whole = _encode_record(job, spec | {name: given[name] for name in KEPT_FIELDS if name in given}, annotations)
    return whole if len(whole) <= MAX_RECORD_CHARS else _encode_record(job, spec, annotations)


def build_launch_record(launch: Launch, status_parameters: Body | None) -> str:
    """Returns the Launch's record. A parameter that status omits is secret or invalid, so only its name is kept."""
    names = dict.fromkeys(launch.body["spec"].get("parameters", {}))
    return _encode_record(launch, launch.body["spec"] | {"parameters": names | (status_parameters or {})}, {})


def get_job_mode(job: Job) -> str:
    """Returns the value of the column `mode`. A preview is the check-mode Job that runs before an approval step."""
    if job.spec.list_hosts:
        return "listing"
    return "apply" if not job.spec.check else "preview" if PREVIEW_LABEL in job.metadata.labels else "check"
