"""The RTE's part in recording a step's inputs before its approval, and in checking them afterwards."""

from pathlib import Path

from troupe_core.launching.approved import check_unchanged
from troupe_core.protocol.inputs import InputRecord
from troupe_core.protocol.link import Assignment
from troupe_core.values.digests import digest_of_folder
from troupe_rte.engine.protocol import TargetChecks
from troupe_rte.prepare.requirements import lock_of
from troupe_rte.prepare.workspace import Workspace, in_thread

LOCAL_SOURCE = "the files of source.local"


async def cover_source(space: Workspace, assignment: Assignment) -> None:
    """A commit is fetched as recorded, and a ConfigMap is checked by the operator. That leaves a local folder."""
    step, source = assignment.inputs.step, assignment.spec.source
    if step and (step.record or step.approved) and source and source.local:
        digest = await in_thread(lambda: digest_of_folder(str(space.project)))
        if step.record:
            step.record.local_source = digest
        if step.approved:
            check_unchanged({LOCAL_SOURCE: step.approved.local_source or ""}, {LOCAL_SOURCE: digest})


def cover_requirements(installed: Path | None, assignment: Assignment) -> None:
    if (step := assignment.inputs.step) and step.record:
        step.record.requirements = lock_of(installed)
    if step and step.approved:
        check_unchanged(step.approved.requirements.digests, lock_of(installed).digests)


def target_checks(space: Workspace, assignment: Assignment) -> TargetChecks | None:
    """What the engine is to check, since only Ansible can tell which hosts the plays match."""
    step = assignment.inputs.step
    if not (step and (step.record or step.approved or step.needs_every_host)):
        return None
    return TargetChecks(
        records=step.record is not None,
        approved=_written(space, step.approved) if step.approved else None,
        inherited=[*map(str, assignment.inputs.inherited_values()), *step.missing_outputs],
        is_first_run=(assignment.slice, assignment.attempt) == (0, 1),
        needs_every_host=step.needs_every_host,
    )


def _written(space: Workspace, approved: InputRecord) -> str:
    return str(space.write("approved-hosts.json", approved.model_dump_json(include={"hosts", "plays"})))
