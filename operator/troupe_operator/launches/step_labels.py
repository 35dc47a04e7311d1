"""Finds the labels by which maintenance windows select a step's Job. They are never those of the Launch."""

from troupe_core import TEMPLATE_LABEL
from troupe_core.api.launch_steps import StepStatus
from troupe_core.api.template import Template
from troupe_core.launching.plan import Plan, window_labels
from troupe_operator.control.store import Stores


async def find_label_sources(stores: Stores, namespace: str, plan: Plan, step: StepStatus) -> list[dict[str, str]]:
    """Returns the labels of each Template that leads to the step's Job, outermost first.

    They are the present labels, so that a label which is added for a freeze also holds the Launches that wait. A
    Template that has been deleted keeps the labels that it had when the Launch began.
    """
    planned = {labels[TEMPLATE_LABEL]: labels for one in plan.steps if one.name == step.name for labels in one.labels}
    sources = []
    for name in dict.fromkeys(filter(None, (plan.template, *(step.within or []), step.template))):
        template = await stores[Template].get(f"{namespace}/{name}")
        sources.append(window_labels(template) if template else planned.get(name, {TEMPLATE_LABEL: name}))
    return sources
