"""Computes and loads the record of a step's inputs, with which a change after the approval is detected.

The record is made before approval is requested, and compared when the step starts. The operator covers ConfigMaps,
Secrets and outputs. The RTE that runs the step adds files and hosts.
"""

import hmac

from troupe_core.api.job import Job
from troupe_core.api.launch import StepStatus
from troupe_core.api.states import Reason
from troupe_core.database import launches
from troupe_core.database.connection import Database
from troupe_core.launching.plan import PlannedStep
from troupe_core.protocol.inputs import InputRecord, Inputs
from troupe_core.runtime.errors import PermanentError
from troupe_core.security.encryption import Cipher, RunCipher

MAX_RECORD_BYTES = 64 * 2**20


def compute_digests(
    cipher: Cipher, job: Job, inputs: Inputs, planned: PlannedStep, replaced: dict[str, object]
) -> dict[str, str]:
    """Returns a keyed hash of each input that the operator reads for a step, by the name that messages give it.

    `inputs` must not hold the outputs of earlier steps yet. Secrets that are only credentials are left out, so that
    rotating a key does not fail a Launch that is waiting.
    """
    secrets = {one.secret_ref.name for one in job.spec.references if one.secret_ref}
    contents: dict[str, object] = {
        f"the ConfigMap '{name}'": sorted(data.items()) for name, data in inputs.config_maps.items()
    }
    contents |= {f"the Secret '{name}'": sorted(inputs.secrets[name].items()) for name in sorted(secrets)}
    if job.spec.depends_on or job.spec.inherits_from:
        contents["the outputs of the Jobs that it depends on"] = inputs.inherited_values()
    # An output may set a variable after the approval, but not the hosts, tags or check mode that the approver saw.
    fields = (one.declared.name for one in planned.replaceable if one.declared.use != "var")
    contents |= {f"the parameter '{name}'": replaced.get(name) for name in fields}
    key = cipher.derive(f"input digests {job.namespace}")
    return {name: hmac.digest(key, repr(content).encode(), "sha256").hex() for name, content in contents.items()}


async def load_record(db: Database, cipher: RunCipher, step: StepStatus) -> InputRecord:
    """Returns the record that the step's recording Job has stored, or raises PermanentError if it is gone."""
    encrypted = step.inputs and step.inputs.uid and await launches.load_recorded_inputs(db, step.inputs.uid)
    if not (decrypted := encrypted and cipher.decrypt(encrypted, MAX_RECORD_BYTES)):
        cause = "an upgrade, a restore of the database or a new ENCRYPTION_SECRET"
        message = f"there is no record of the inputs that were approved, as after {cause}; resume the Launch"
        raise PermanentError(Reason.PREVIEW_OUTDATED, message)
    return InputRecord.model_validate_json(decrypted)
