"""Prints what the `status.reason` of a Job or a Launch means and what to do about it, at the end of `troupe get`."""

import re

from troupe_cli.terminal import colourize, print_line
from troupe_core.api.advice import ADVICE, Advice
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.api.states import Phase, Reason

HEALTHY_REASONS = (Reason.SUCCEEDED, Reason.APPROVED, Reason.RUNNING, Reason.STARTING)
UNKNOWN_REASON_ADVICE = Advice(
    "This release of the troupe command does not know this reason.",
    "Read the message above, and upgrade the command to the operator's release.",
)


def print_advice(execution: Job | Launch) -> None:
    """Print each reason once, with the steps that have it. Nothing is printed for what runs or has succeeded."""
    steps = [step for step in execution.steps if not step.has_succeeded] if isinstance(execution, Launch) else []
    # The Job of a step cannot be rerun by itself, so the commands name its Launch.
    launch = execution if isinstance(execution, Launch) else execution.launch
    target_args = f"-n {execution.namespace} {f'launch/{launch.name}' if launch else execution.name}"
    own_reason = None if execution.status.phase == Phase.SUCCEEDED else execution.status.reason
    for reason in dict.fromkeys((own_reason, *(step.reason for step in steps))):
        if reason and reason not in HEALTHY_REASONS:
            advice = ADVICE.get(reason, UNKNOWN_REASON_ADVICE)
            names = [step.name for step in steps if step.reason == reason]
            where = f" (step{'s' * (len(names) > 1)} {', '.join(names)})" if names else ""
            print_line(f"\n{colourize(reason, 'bold')}{where}: {advice.meaning}")
            action = advice.launch_action if launch and advice.launch_action else advice.action
            # The commands in the advice have `NAME` or `launch/NAME` where the namespace and the real name belong.
            print_line("What to do: " + re.sub(r"(launch/)?\bNAME\b", target_args, action))
