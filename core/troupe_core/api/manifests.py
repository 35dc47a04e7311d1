"""Manifests that both the operator and the CLI create."""

from typing import Any

from troupe_core import API_VERSION, CRON_LABEL


def job_from_template(cron_job: dict[str, Any], naming: dict[str, str]) -> dict[str, Any]:
    owner, template = cron_job["metadata"], cron_job["spec"]["jobTemplate"]
    reference = {"apiVersion": API_VERSION, "kind": "CronJob", "name": owner["name"], "uid": owner["uid"]}
    given = template.get("metadata", {})
    metadata = (
        given
        | naming
        | {
            "namespace": owner["namespace"],
            "labels": given.get("labels", {}) | {CRON_LABEL: owner["name"]},
            "ownerReferences": [reference | {"controller": True}],
        }
    )
    return {"apiVersion": API_VERSION, "kind": "Job", "metadata": metadata, "spec": template["spec"]}


def cron_job_of(metadata: dict[str, Any]) -> str:
    """The name of the CronJob that owns a Job, or nothing."""
    owners = metadata.get("ownerReferences", [])
    names = (one["name"] for one in owners if (one["apiVersion"], one["kind"]) == (API_VERSION, "CronJob"))
    return next(filter(str.isprintable, names), "")  # The API server takes any text here, even a NUL.
