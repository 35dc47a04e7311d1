"""Reads and replaces the encrypted inputs of jobs that wait for a time or a person, which may take weeks."""

from troupe_core.api.job_spec import JobSpec
from troupe_core.database.connection import Database
from troupe_core.database.rows import Row
from troupe_core.database.windows import IS_HELD
from troupe_core.protocol.inputs import Inputs
from troupe_core.security.encryption import NONCE_BYTES, Cipher

NONCE = f"substring(sealed FOR {NONCE_BYTES})"


class HeldInputs(Row):
    """Identifies one version of a job's inputs."""

    uid: str
    namespace: str
    nonce: bytes
    """It differs each time that the inputs are encrypted."""


async def list_held(db: Database, cipher: Cipher) -> list[HeldInputs]:
    query = f"""
        SELECT uid::text, namespace, {NONCE} AS nonce FROM job
        WHERE finished_at IS NULL AND ({IS_HELD} OR blocker = 'RolloutPaused')
            AND sealed IS NOT NULL AND key_id = :key_id
    """
    return await db.all(HeldInputs, query, key_id=cipher.key_id)


async def load(db: Database, cipher: Cipher, held: HeldInputs) -> tuple[JobSpec, Inputs] | None:
    """Return the job's spec and inputs, or None if that version of them is gone."""
    query = f"SELECT spec, sealed FROM job WHERE uid = :uid AND {NONCE} = :nonce"
    for row in await db.rows(query, uid=held.uid, nonce=held.nonce):
        return JobSpec.model_validate_json(row.spec), Inputs.model_validate_json(cipher.decrypt(row.sealed, held.uid))
    return None


async def replace(db: Database, cipher: Cipher, held: HeldInputs, inputs: Inputs) -> None:
    """Store these inputs, unless the job has ended or its inputs have changed since they were listed."""
    encrypted = cipher.encrypt(inputs.model_dump_json().encode(), held.uid)
    query = f"UPDATE job SET sealed = :encrypted WHERE uid = :uid AND {NONCE} = :nonce"
    await db.rows(query, encrypted=encrypted, uid=held.uid, nonce=held.nonce)
