"""Status knows what a restored ledger has lost. This brings a Launch up to it, so that no step runs twice."""

from troupe_core.api.launch import LaunchStatus, StepStatus
from troupe_core.api.states import FINAL_PHASES


def _how_far(step: StepStatus) -> tuple[bool, ...]:
    """A step only ever moves up in this order."""
    stages = step.start_time, step.uid, step.approval, step.preview, step.preview and step.preview.uid
    recording = step.inputs, step.inputs and not step.is_recording, step.inputs and step.inputs.uid
    return (True,) if step.has_ended else (False, *map(bool, (*stages, *recording)))


def caught_up(stored: LaunchStatus | None, shown: LaunchStatus) -> LaunchStatus:
    """A copy of whichever is further on, step by step. The resource must have been read before the row."""
    if stored is None or shown.phase in FINAL_PHASES or (shown.steps and not stored.steps):
        return shown.model_copy(update={"conditions": None}, deep=True)
    witnessed = {step.name: step for step in shown.steps or []}
    steps = [max(step, witnessed.get(step.name, step), key=_how_far).model_copy() for step in stored.steps or []]
    for step in steps:
        step.approval = step.approval and step.approval.model_copy()
    return stored.model_copy(update={"steps": steps or None})
