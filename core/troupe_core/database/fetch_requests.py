"""The ledger's side of relayed sources, for the run that asks and for the replica that fetches."""

from dataclasses import dataclass
from uuid import UUID

from cryptography.exceptions import InvalidTag
from pydantic import ValidationError

from troupe_core import LEDGER_FULL
from troupe_core.api.job_spec import JobSpec
from troupe_core.api.states import Reason
from troupe_core.database.connection import Database, UnwritableError
from troupe_core.protocol.inputs import Data, InputRecord, Inputs, StepTerms
from troupe_core.protocol.link import Assignment, Relayed
from troupe_core.protocol.relay import Answer, Ask, FetchRequest, News, Problem, Put, Read, Release, Step, Take, Tell
from troupe_core.runtime.errors import RefusedError
from troupe_core.security.encryption import Cipher

ERRAND = """
SELECT wanted, run.id AS run, uid AS job, namespace, name, spec, sealed, slice, attempt, fetched_commit AS revision
FROM errand JOIN run ON run.id = run_id JOIN job ON job.id = job_id WHERE errand.id = :errand AND state = 'running'
"""
UNWANTED = """
SELECT unnest(CAST(:held AS uuid[])) EXCEPT
SELECT errand.id FROM errand JOIN run ON run.id = run_id WHERE holder = :incarnation AND state = 'running'
"""
PART = """
SELECT sealed, answer FROM errand JOIN bundle_part USING (bundle)
WHERE run_id = :run AND wanted = :wanted AND number = :number AND answer IS NOT NULL
    AND troupe_held_job(:run, :incarnation, :runner) IS NOT NULL
"""
GIVE_UP = """
DELETE FROM bundle_part WHERE bundle = (SELECT bundle FROM errand WHERE id = :errand AND holder = :incarnation)
"""
FOR_FETCHING = {"source", "playbook", "env", "env_from", "files_from"}
UNREADABLE = "what the ledger holds of this Job cannot be read"


def open_inputs(cipher: Cipher, sealed: bytes | None, job: UUID) -> Inputs:
    return Inputs.model_validate_json(cipher.decrypt(sealed, str(job))) if sealed else Inputs()


def _only(secrets: set[str], inputs: Inputs) -> dict[str, Data]:
    return {name: inputs.secrets[name] for name in secrets}


def without_git_login(assignment: Assignment, fetcher: str, cipher: Cipher) -> Assignment:
    spec, inputs = assignment.spec, assignment.inputs
    login = sorted(inputs.secrets[spec.git_login.name].items()) if spec.git_login else []
    relayed = Relayed(runner=fetcher, login=cipher.derive(f"git login {assignment.namespace} {login}").hex())
    rest = inputs.model_copy(update={"secrets": _only(spec.secret_names(with_git=False), inputs)})
    return assignment.model_copy(update={"inputs": rest, "relayed": relayed})


@dataclass(frozen=True)
class FetchRequests:
    db: Database
    cipher: Cipher
    runner: int | None
    """For a socket, which speaks only for this runner's replicas."""

    async def relay(self, step: Step) -> News:
        caller = {"incarnation": step.incarnation, "runner": self.runner}
        match step:
            case Ask():
                return News.model_validate(await self.db.call("ask", run=step.run, wanted=step.wanted, **caller))
            case Read():
                return await self._read(step)
            case Release():
                await self.db.call("release_errand", run=step.run, wanted=step.wanted, **caller)
            case Take():
                stop = await self.db.rows(UNWANTED, held=step.held, incarnation=step.incarnation) if step.held else []
                return News(stop=[row[0] for row in stop], errand=await self._take(step) if step.has_room else None)
            case Put():
                return News(next_part=await self._put(step))
            case Tell():
                await self.db.call("answer", errand=step.errand, answer=step.answer.model_dump_json(), **caller)
        return News()

    async def _put(self, step: Put) -> int | None:
        sealed = self.cipher.encrypt(step.content, f"{step.digest} {step.number}")
        part = step.model_dump(exclude={"step", "content"})
        try:
            next_part: int | None = await self.db.call("put_part", **part, sealed=sealed, runner=self.runner)
        except UnwritableError as error:
            if str(error) != LEDGER_FULL:
                raise
            # Waiting for room would keep the ledger full for everyone.
            await self.db.rows(GIVE_UP, errand=step.errand, incarnation=step.incarnation)
            raise RefusedError("it has no room for it") from None
        return next_part

    async def _read(self, step: Read) -> News:
        if not (rows := await self.db.rows(PART, **step.model_dump(exclude={"step"}), runner=self.runner)):
            return News()
        answer = Answer.model_validate(rows[0].answer)
        try:
            return News(answer=answer, content=self.cipher.decrypt(rows[0].sealed, f"{answer.digest} {step.number}"))
        except InvalidTag:
            raise RefusedError("it was stored with another ENCRYPTION_SECRET, or under another digest") from None

    async def _take(self, step: Take) -> FetchRequest | None:
        errand: UUID | None = await self.db.call(
            "take_errand", incarnation=step.incarnation, held=step.held, key_id=self.cipher.key_id, runner=self.runner
        )
        if errand is None or not (rows := await self.db.rows(ERRAND, errand=errand)):
            return None
        row = rows[0]
        try:
            inputs = open_inputs(self.cipher, row.sealed, row.job)
            spec = JobSpec.model_validate(JobSpec.model_validate_json(row.spec).model_dump(include=FOR_FETCHING))
        except (ValidationError, InvalidTag):
            problem = Problem(reason=Reason.RTE_ERROR, message=UNREADABLE)
            await self.relay(Tell(incarnation=step.incarnation, errand=errand, answer=Answer(problem=problem)))
            return None
        needed = Inputs(secrets=_only(spec.secret_names(with_git=True), inputs), config_maps=inputs.config_maps)
        if inputs.approved:
            needed.step = StepTerms(approved=InputRecord(requirements=inputs.approved.requirements))
        run = Assignment(
            **row._asdict() | {"spec": spec}, inputs=needed, hosts=None, succeeded=[], seconds_left=None, fenced=False
        )
        return FetchRequest(id=errand, wanted=row.wanted, run=run)
