"""Passes a Job's source through the database, from a runner that can reach git and Galaxy to one that cannot.

A run (one attempt at a Job) stores a fetch request in the table `errand`. A replica of the fetching runner takes that
request, and uploads a bundle in parts, which the run then reads. This module serves both sides, and encrypts the parts.
It also divides the Job's Secrets: only the fetching runner gets the git login, and it gets nothing it does not need.
"""

from dataclasses import dataclass
from uuid import UUID

from cryptography.exceptions import InvalidTag
from pydantic import ValidationError

from troupe_core import LEDGER_FULL
from troupe_core.api.common import Ref
from troupe_core.api.job_spec import JobSpec
from troupe_core.api.states import Reason
from troupe_core.database.connection import Database, UnwritableError
from troupe_core.protocol import relay as protocol
from troupe_core.protocol.inputs import Data, InputRecord, Inputs, StepRequirements
from troupe_core.protocol.link import Assignment, Relayed
from troupe_core.protocol.relay import RelayReply, RelayRequest
from troupe_core.runtime.errors import RefusedError
from troupe_core.security.encryption import Cipher

JOB_OF_REQUEST = """
SELECT wanted, run.id AS run, uid AS job, namespace, name, spec, sealed, slice, attempt, fetched_commit AS revision,
    coalesce(fetched_inventory_commits, '{}') AS inventory_commits
FROM errand JOIN run ON run.id = run_id JOIN job ON job.id = job_id WHERE errand.id = :errand AND state = 'running'
"""
# Of the requests that a replica is working on, this finds those that it should stop.
OBSOLETE_REQUESTS = """
SELECT unnest(CAST(:held AS uuid[])) EXCEPT
SELECT errand.id FROM errand JOIN run ON run.id = run_id WHERE holder = :incarnation AND state = 'running'
"""
READ_PART = """
SELECT sealed, answer FROM errand JOIN bundle_part USING (bundle)
WHERE run_id = :run AND wanted = :subject AND number = :number AND answer IS NOT NULL
    AND troupe_held_job(:run, :incarnation, :runner) IS NOT NULL
"""
DELETE_BUNDLE = """
DELETE FROM bundle_part WHERE bundle = (SELECT bundle FROM errand WHERE id = :errand AND holder = :incarnation)
"""
# The fetching runner gets only these fields of the Job's spec.
FETCH_FIELDS = {"source", "playbook", "env", "env_from", "files_from"}
UNREADABLE = "this Job's spec or inputs in the database cannot be read"


def decrypt_inputs(cipher: Cipher, encrypted: bytes | None, job: UUID) -> Inputs:
    """Decrypts the Secrets, ConfigMaps and other inputs that were stored when the Job was submitted."""
    return Inputs.model_validate_json(cipher.decrypt(encrypted, str(job))) if encrypted else Inputs()


def _select_secrets(names: set[str], inputs: Inputs) -> dict[str, Data]:
    return {name: inputs.secrets[name] for name in names}


def without_git_login(assignment: Assignment, fetcher: str, cipher: Cipher) -> Assignment:
    """Takes the git logins out of a run whose sources the runner `fetcher` gets.

    The run gets a keyed digest of each login instead. Its replica caches sources under that digest, so that a Job with
    another login cannot use them.
    """
    spec, inputs = assignment.spec, assignment.inputs

    def digest(secret: Ref | None) -> str:
        login = sorted(inputs.secrets[secret.name].items()) if secret else []
        return cipher.derive(f"git login {assignment.namespace} {login}").hex()

    inventory_logins = [digest(one.git.secret_ref if one.git else None) for one in spec.inventories]
    relayed = Relayed(runner=fetcher, login=digest(spec.git_login), inventory_logins=inventory_logins)
    rest = inputs.model_copy(update={"secrets": _select_secrets(spec.secret_names(with_git=False), inputs)})
    return assignment.model_copy(update={"inputs": rest, "relayed": relayed})


def _select_inventory(run: Assignment, position: int, commits: dict[str, str]) -> Assignment:
    """Returns the run for one Inventory's source. `commits` has those that were fetched so far, by position.

    A run asks only once for the commit of a ref that several of its sources name, so the others get that answer too.
    """
    inventories, own = run.spec.inventories, run.for_inventory(position)
    known = [(run.spec.source.git if run.spec.source else None, run.revision)]
    known += [(inventories[int(place)].git, commit) for place, commit in commits.items()]
    same_ref = (commit for git, commit in known if commit and git == inventories[position].git)
    return own.model_copy(update={"revision": commits.get(str(position)) or next(same_ref, None)})


def _strip_for_fetching(run: Assignment) -> Assignment:
    spec, inputs = JobSpec.model_validate(run.spec.model_dump(include=FETCH_FIELDS)), run.inputs
    needed = Inputs(secrets=_select_secrets(spec.secret_names(with_git=True), inputs), config_maps=inputs.config_maps)
    if inputs.approved:  # An approved step must get the versions of its requirements that were approved.
        needed.step = StepRequirements(approved=InputRecord(requirements=inputs.approved.requirements))
    return run.model_copy(update={"spec": spec, "inputs": needed})


@dataclass(frozen=True)
class FetchRequestStore:
    """Answers the relay calls of replicas, both of those that ask for a source and of those that fetch one."""

    db: Database
    cipher: Cipher
    runner: int | None
    """If the calls come through a socket, this is its runner, and they may act only for that runner's replicas."""

    async def relay(self, call: RelayRequest) -> RelayReply:
        caller = {"incarnation": call.incarnation, "runner": self.runner}
        match call:
            case protocol.RequestFetch():
                return RelayReply.model_validate(await self.db.call("ask", run=call.run, wanted=call.subject, **caller))
            case protocol.ReadPart():
                return await self._read_part(call)
            case protocol.ReleaseRequest():
                await self.db.call("release_errand", run=call.run, wanted=call.subject, **caller)
            case protocol.TakeRequest():
                stop = await self.db.column(OBSOLETE_REQUESTS, **call.model_dump()) if call.held else []
                request = await self._take_request(call) if call.has_room else None
                return RelayReply(stop=stop, errand=request)
            case protocol.PutPart():
                return RelayReply(next_part=await self._put_part(call))
            case protocol.AnswerRequest():
                await self.db.call("answer", errand=call.errand, answer=call.answer.model_dump_json(), **caller)
        return RelayReply()

    async def _put_part(self, call: protocol.PutPart) -> int | None:
        # The digest and the number are authenticated with the part, so that it cannot pass for another.
        encrypted = self.cipher.encrypt(call.content, f"{call.digest} {call.number}")
        part = call.model_dump(exclude={"step", "content"})
        try:
            next_part: int | None = await self.db.call("put_part", **part, sealed=encrypted, runner=self.runner)
        except UnwritableError as error:
            if str(error) != LEDGER_FULL:
                raise
            # The half-stored bundle goes, since waiting for room would keep the database full for everyone.
            await self.db.rows(DELETE_BUNDLE, errand=call.errand, incarnation=call.incarnation)
            raise RefusedError("it has no room for it") from None
        return next_part

    async def _read_part(self, call: protocol.ReadPart) -> RelayReply:
        part = call.model_dump(include={"run", "incarnation", "number"})
        if not (rows := await self.db.rows(READ_PART, **part, subject=call.subject, runner=self.runner)):
            return RelayReply()
        answer = protocol.FetchAnswer.model_validate(rows[0].answer)
        try:
            content = self.cipher.decrypt(rows[0].sealed, f"{answer.digest} {call.number}")
        except InvalidTag:
            raise RefusedError("it was stored with another ENCRYPTION_SECRET, or under another digest") from None
        return RelayReply(answer=answer, content=content)

    async def _take_request(self, call: protocol.TakeRequest) -> protocol.FetchRequest | None:
        request_id: UUID | None = await self.db.call(
            "take_errand", incarnation=call.incarnation, held=call.held, key_id=self.cipher.key_id, runner=self.runner
        )
        if request_id is None or not (rows := await self.db.rows(JOB_OF_REQUEST, errand=request_id)):
            return None
        row = rows[0]
        wanted, _, inventory = row.wanted.partition(" ")
        try:
            fields = row._asdict() | {"spec": JobSpec.model_validate_json(row.spec)}
            inputs = decrypt_inputs(self.cipher, row.sealed, row.job)
            run = Assignment(**fields, inputs=inputs, hosts=None, succeeded=[], seconds_left=None, fenced=False)
        except (ValidationError, InvalidTag):
            await self._refuse(call, request_id, UNREADABLE)
            return None
        if inventory and int(inventory) >= len(run.spec.inventories):
            await self._refuse(call, request_id, "the RTE has asked for an Inventory that the Job does not have")
            return None
        run = _select_inventory(run, int(inventory), row.inventory_commits) if inventory else run
        return protocol.FetchRequest(id=request_id, wanted=wanted, run=_strip_for_fetching(run))

    async def _refuse(self, call: protocol.TakeRequest, request_id: UUID, message: str) -> None:
        answer = protocol.FetchAnswer(problem=protocol.FetchProblem(reason=Reason.RTE_ERROR, message=message))
        await self.relay(protocol.AnswerRequest(incarnation=call.incarnation, errand=request_id, answer=answer))
