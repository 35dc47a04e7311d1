"""Prints what the reason of a Job or a Launch means and what to do about it, at the end of `troupe get`."""

import re

from troupe_cli.terminal import colourize, print_line
from troupe_core.api.advice import ADVICE, Advice
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.api.states import Phase, Reason

HEALTHY_REASONS = (Reason.SUCCEEDED, Reason.APPROVED, Reason.RUNNING, Reason.STARTING)
UNKNOWN = Advice(
    "This release of the troupe command does not know this reason.",
    "Read the message above, and upgrade the command to the operator's release.",
)


def print_advice(one: Job | Launch) -> None:
    """Print each reason once, with the steps that have it. Nothing is printed for what runs or has succeeded."""
    steps = [step for step in one.steps if not step.has_succeeded] if isinstance(one, Launch) else []
    # The Job of a step cannot be rerun by itself, so the commands name its Launch.
    launch = one if isinstance(one, Launch) else one.launch
    target = f"-n {one.namespace} {f'launch/{launch.name}' if launch else one.name}"
    own_reason = None if one.status.phase == Phase.SUCCEEDED else one.status.reason
    for reason in dict.fromkeys((own_reason, *(step.reason for step in steps))):
        if reason and reason not in HEALTHY_REASONS:
            advice, names = ADVICE.get(reason, UNKNOWN), [step.name for step in steps if step.reason == reason]
            where = f" (step{'s' * (len(names) > 1)} {', '.join(names)})" if names else ""
            print_line(f"\n{colourize(reason, 'bold')}{where}: {advice.meaning}")
            print_line("What to do: " + re.sub(r"(launch/)?\bNAME\b", target, advice.action))
