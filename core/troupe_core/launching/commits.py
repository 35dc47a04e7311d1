"""Works out which repositories the steps of a Launch read, and which steps share a commit."""

import re

from troupe_core.api.launch_steps import StepInventory, StepStatus
from troupe_core.api.resource import Body
from troupe_core.launching.step_graph import ancestors_of, parents_of

COMMIT = re.compile(r"[0-9a-f]{40}")


def describe_sources(steps: list[StepStatus], specs: list[Body | None]) -> None:
    """Copies into each step's status the repositories that it reads, and which step looks up each commit."""
    for step, spec in zip(steps, specs, strict=True):
        if not spec:
            continue
        inventories = spec.get("inventory", {}).get("resolved", [])
        step.inventories = [StepInventory(name=one["name"]) for one in inventories] or None
        step.repository_url = spec.get("source", {}).get("git", {}).get("url")
        has_refresh = step.refreshed_by == step.name
        for checkout, holder in zip(step.checkouts, (spec, *inventories), strict=True):
            if git := holder.get("source", {}).get("git"):
                checkout.repository = f"{git['url']} at {git.get('ref', 'HEAD')}"
                checkout.revision = git["ref"] if COMMIT.fullmatch(git.get("ref", "")) else None
            checkout.refreshed_by = (
                step.name if has_refresh else _find_refreshing_step(step, checkout.repository, steps)
            )


def _find_refreshing_step(step: StepStatus, repository: str | None, steps: list[StepStatus]) -> str | None:
    """Returns the last step with `refresh` whose commit this step uses: a parent, or one on the same repository."""
    checkouts = (checkout for one in (ancestors_of(step, steps) if repository else []) for checkout in one.checkouts)
    names = {checkout.refreshed_by for checkout in checkouts if checkout.repository == repository}
    names |= {parent.refreshed_by for parent in parents_of(step, steps)}
    return next((one.name for one in reversed(steps) if one.name in names), None)
