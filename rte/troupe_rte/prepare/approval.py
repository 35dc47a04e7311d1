"""Makes sure that a Job which needs approval runs with the inputs that were approved.

A Launch is a workflow whose steps are Jobs. Before a person approves a step, a Job that runs no task records the step's
inputs in `step.record`. The real Job then gets that record as `step.approved`, and fails if anything differs. This
module covers the inputs that only the machine running Ansible can see: a local source folder, the installed Galaxy
requirements, and the hosts.
"""

from pathlib import Path

from troupe_core.launching.approved import check_unchanged
from troupe_core.protocol.inputs import InputRecord
from troupe_core.protocol.link import Assignment
from troupe_core.values.digests import digest_of_folder
from troupe_engine.protocol import TargetChecks
from troupe_rte.prepare.requirements import read_lock
from troupe_rte.prepare.workspace import Workspace, in_thread

LOCAL_SOURCE = "the files of source.local"


async def record_or_check_source(space: Workspace, assignment: Assignment) -> None:
    """Records or checks the digest of a `source.local` folder.

    Other sources need nothing here: git is fetched at the recorded commit, and the operator checks a ConfigMap.
    """
    step, source = assignment.inputs.step, assignment.spec.source
    if step and (step.record or step.approved) and source and source.local:
        digest = await in_thread(lambda: digest_of_folder(str(space.project)))
        if step.record:
            step.record.local_source = digest
        if step.approved:
            check_unchanged({LOCAL_SOURCE: step.approved.local_source or ""}, {LOCAL_SOURCE: digest})


def record_or_check_requirements(installed: Path | None, assignment: Assignment) -> None:
    """Records or checks the lock of the roles and collections in the folder `installed`."""
    if (step := assignment.inputs.step) and step.record:
        step.record.requirements = read_lock(installed)
    if step and step.approved:
        check_unchanged(step.approved.requirements.digests, read_lock(installed).digests)


def target_checks(space: Workspace, assignment: Assignment) -> TargetChecks | None:
    """Returns instructions for the Ansible process to record or check the hosts. Only it knows which hosts match."""
    step = assignment.inputs.step
    if not (step and (step.record or step.approved or step.needs_every_host)):
        return None
    return TargetChecks(
        records=step.record is not None,
        approved=_write_approved_hosts(space, step.approved) if step.approved else None,
        inherited=[*map(str, assignment.inputs.inherited_values()), *step.missing_outputs],
        is_first_run=(assignment.slice, assignment.attempt) == (0, 1),
        needs_every_host=step.needs_every_host,
    )


def _write_approved_hosts(space: Workspace, approved: InputRecord) -> str:
    return str(space.write("approved-hosts.json", approved.model_dump_json(include={"hosts", "plays"})))
