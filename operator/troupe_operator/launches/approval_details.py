"""Adds to the status of steps what approvers need: targeted hosts, earlier outputs and the values that those set."""

import contextlib
import json

from troupe_core import MASK
from troupe_core.api.launch import Launch
from troupe_core.api.launch_steps import ApprovalStatus, RecordedInputs, StepStatus
from troupe_core.api.states import Phase
from troupe_core.database import launches
from troupe_core.launching.plan import Plan
from troupe_core.launching.step_graph import ancestors_of
from troupe_core.runtime.errors import PermanentError
from troupe_core.security.encryption import RunCipher
from troupe_core.values.sizes import json_bytes, too_large_to_keep
from troupe_operator.control.context import Component
from troupe_operator.jobs import outputs
from troupe_operator.launches.input_record import load_record
from troupe_operator.launches.step_outputs import InheritedOutputs, find_replaced_defaults, merge_outputs

MAX_LISTED_NAMES = 100
MAX_SHOWN_OUTPUTS_BYTES = 16 * 1024


def show_outputs(request: ApprovalStatus, earlier: InheritedOutputs) -> None:
    """Copies the outputs into the request, except for those that hold a secret and the largest beyond the limit."""
    shown = {name: value for name, value in earlier.shown.items() if name in earlier.values}
    sizes = {name: json_bytes({name: value}) for name, value in shown.items() if MASK not in json.dumps([name, value])}
    kept = sizes.keys() - too_large_to_keep(sizes, MAX_SHOWN_OUTPUTS_BYTES)
    request.outputs = outputs.for_status({name: value for name, value in shown.items() if name in kept}) or None
    withheld = sorted((earlier.shown.keys() | earlier.missing.keys()) - kept)
    request.withheld_outputs = [name[:MAX_LISTED_NAMES] for name in withheld[:MAX_LISTED_NAMES]] or None


class ApprovalDetails(Component):
    """Completes the steps' status while one of them waits for approval."""

    async def add_to(self, launch: Launch, plan: Plan, steps: list[StepStatus]) -> None:
        cipher = RunCipher(self.cipher.key_for(launch.namespace))
        for index, (step, planned) in enumerate(zip(steps, plan.steps, strict=True)):
            if step.approval and step.awaits_approval:
                subject = next(one for one in steps if one.name == (step.pause_of or step.name))
                show_outputs(step.approval, await merge_outputs(self.db, cipher, ancestors_of(subject, steps)))
            if not step.inputs or step.has_ended or step.start_time:
                continue
            # A record that is lost, or an output that is not valid, fails the step later, when it starts.
            with contextlib.suppress(PermanentError):
                if step.inputs.phase == Phase.SUCCEEDED and not step.inputs.partial and step.inputs.host_count is None:
                    step.inputs = await self._with_hosts(launch, cipher, step, step.inputs, index)
                replaced = await find_replaced_defaults(self.db, cipher, step, planned, steps)
                step.parameters = (step.parameters or {}) | replaced or None

    async def _with_hosts(
        self, launch: Launch, cipher: RunCipher, step: StepStatus, inputs: RecordedInputs, index: int
    ) -> RecordedInputs:
        hosts = list((await load_record(self.db, cipher, step)).hosts)
        if step.rerun_hosts:  # The record also has the hosts that are finished, and that will not run again.
            chosen = set(json.loads(await launches.load_job_spec(self.db, launch.uid, index))["hosts"])
            hosts = [host for host in hosts if host in chosen]
        return inputs.model_copy(update={"host_count": len(hosts), "hosts": hosts[:MAX_LISTED_NAMES] or None})
