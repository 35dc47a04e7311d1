"""Implements `Link`, the calls of an RTE replica (a process that runs Ansible), on the database.

An RTE in database mode uses this class itself. An RTE in a socket mode has no database credentials, so the operator
makes the same calls for it. Most calls are functions in `sql/replicas.sql`.
"""

import json
from dataclasses import dataclass
from uuid import UUID

from cryptography.exceptions import InvalidTag
from pydantic import ValidationError

from troupe_core.api.job_spec import JobSpec
from troupe_core.api.states import Phase, Reason
from troupe_core.database.connection import Database, NotMigratedError
from troupe_core.database.facts import HOW_TO_CLEAR, FactCaches
from troupe_core.database.fetch_requests import UNREADABLE, FetchRequestStore, decrypt_inputs, without_git_login
from troupe_core.protocol import link
from troupe_core.protocol.link import Assignment, Batch, Claim, Finish, Heartbeat, HeartbeatReply, Outcome, RunOutputs
from troupe_core.protocol.relay import RelayReply, RelayRequest
from troupe_core.security.encryption import Cipher
from troupe_core.values.sizes import format_quantity

# Selects an `Assignment`. It gets the checkpoints of its own slice and of slice 0, and those copied from other jobs.
ASSIGNMENT = """
SELECT run.id AS run, uid AS job, namespace, name, spec, sealed, slice, attempt, hosts, scope, revision, dropped,
    coalesce(inventory_revisions, '{}') AS inventory_revisions,
    sources_from, created_by AS by, (SELECT name FROM launch WHERE launch.uid = job.launch) AS launch,
    succeeded_before || ARRAY(
        SELECT host FROM host_result WHERE run.attempt > 1 AND job_id = job.id AND slice = run.slice AND result = 'ok'
    ) AS succeeded,
    coalesce(CASE WHEN max_failed_hosts > 0 THEN (
        SELECT json_object_agg(host, play) FROM troupe_failed_hosts(job.id) WHERE play IS NOT NULL
    ) END, '{}') AS failed_in_other_slices,
    (SELECT coalesce(json_agg(host_result), '[]') FROM host_result WHERE job_id = job.id AND host IN (
        SELECT unnest(run.hosts)
        UNION SELECT host FROM host_result WHERE run.attempt > 1 AND job_id = job.id AND slice = run.slice
    )) AS standing,
    ARRAY(SELECT json_build_object('slice', slice, 'sealed', replace(encode(learned.sealed, 'base64'), chr(10), ''))
          FROM learned WHERE job_id = job.id AND slice IN (troupe_changes_only_slice(), -1, 0, run.slice)
          ORDER BY number) AS learned,
    CASE WHEN fact_cache IS NULL THEN '[]'
        WHEN troupe_fact_bytes(troupe_archive_of(namespace, job.created_at), fact_cache) <= :most_facts THEN (
            SELECT coalesce(json_agg(json_build_array(
                replace(encode(fact.sealed, 'base64'), chr(10), ''), extract(epoch FROM fact.at))), '[]')
            FROM fact WHERE archive = (SELECT troupe_archive_of(job.namespace, job.created_at)) AND cache = fact_cache)
    END AS facts,
    extract(epoch FROM job.started_at + timeout + paused_for - now())::float AS seconds_left,
    locks <> '{}' OR ('Abandoned' = ANY (retry_on) AND attempt <= max_retries) AS fenced
FROM run JOIN job ON job.id = job_id WHERE run.id = :run AND state = 'running'
"""
OUTPUT_FIELDS = {*RunOutputs.model_fields, "outputs_if_retried"}
HEARTBEAT = """
SELECT troupe_heartbeat(coalesce(CAST(:runner AS bigint), (
    SELECT id FROM runner WHERE url = :url AND fingerprint = :fingerprint AND mode = 'Database' AND NOT gone
)), :fingerprint, :beat, :key_id)
"""


def _serialize_outputs(run: RunOutputs, *, has_exact: bool = True) -> str | None:
    """Return a run's outputs (`set_stats`) as the JSON text that the `run` table holds, or None if it has none.

    The key `exact` holds the unmasked values, or null if nothing was masked. Without that key, masked values are lost.
    """
    stored = {"values": run.outputs, "not_aggregated": [name for name in run.outputs if name in run.not_aggregated]}
    more = ({"exact": run.exact_outputs} if has_exact else {}) | ({"cut": run.cut_outputs} if run.cut_outputs else {})
    return json.dumps(stored | more) if run.outputs or run.cut_outputs else None


def _measure_output(events: list[link.Event]) -> int:
    """Return how much of a socket's limit the events use. The database counts artifacts itself, if it accepts them."""
    without_artifacts = {"__all__": {"progress": {"artifact"}}}
    return len(link.EVENTS.dump_json(events, exclude_defaults=True, exclude=without_artifacts)) if events else 0


@dataclass(frozen=True)
class SocketLimits:
    """The limits on an RTE behind a socket, which is not trusted: its runner, its lease and its output per Job."""

    runner: int
    lease_seconds: float
    output_bytes: int


class DatabaseLink:
    """Makes the calls of one replica. An RTE passes its own `url`, and the operator passes the socket's `limits`."""

    def __init__(
        self,
        db: Database,
        cipher: Cipher,
        fingerprint: str,
        *,
        url: str | None = None,
        limits: SocketLimits | None = None,
    ) -> None:
        self._db = db
        self._cipher = cipher
        self._fingerprint = fingerprint
        self._url = url
        self._limits = limits
        self._runner = limits.runner if limits else None
        self._fetch_requests = FetchRequestStore(db, cipher, self._runner)
        self._caches = FactCaches(db, cipher, self._runner)

    async def heartbeat(self, beat: Heartbeat) -> HeartbeatReply:
        if self._limits:
            beat = beat.model_copy(update={"lease_seconds": min(beat.lease_seconds, self._limits.lease_seconds)})
        stored_reply = await self._db.value(
            HEARTBEAT,
            runner=self._runner,
            url=self._url,
            fingerprint=self._fingerprint,
            beat=beat.model_dump_json(),
            key_id=self._cipher.key_id,
        )
        if (reply := HeartbeatReply.model_validate(stored_reply)).protocol < link.PROTOCOL:
            raise NotMigratedError("the operator has not yet migrated the database")
        return reply

    async def claim(self, claim: Claim) -> Assignment | None:
        run = await self._db.call("claim", **claim.model_dump(), key_id=self._cipher.key_id, runner=self._runner)
        if run is None or not (rows := await self._db.rows(ASSIGNMENT, run=run, most_facts=link.MAX_FACT_BYTES)):
            return None
        if (row := rows[0]).facts is None:  # An earlier release has let the cache grow past the limit.
            message = f"its factCache holds more than {format_quantity(link.MAX_FACT_BYTES)}; {HOW_TO_CLEAR}"
            await self.fail_run(run, claim.incarnation, Reason.INPUT_TOO_LARGE, message)
            return None
        try:
            inputs = decrypt_inputs(self._cipher, row.sealed, row.job)
            spec, key = JobSpec.model_validate_json(row.spec), self._cipher.key_for(row.namespace)
            facts = {"facts": [encrypted for encrypted, _ in row.facts], "fact_times": [time for _, time in row.facts]}
            assignment = Assignment.model_validate(row._asdict() | facts | {"spec": spec, "inputs": inputs, "key": key})
        except (ValidationError, InvalidTag):
            await self.fail_run(run, claim.incarnation, Reason.RTE_ERROR, UNREADABLE)
            return None
        is_relayed = row.sources_from and spec.may_download
        return without_git_login(assignment, row.sources_from, self._cipher) if is_relayed else assignment

    async def relay(self, step: RelayRequest) -> RelayReply:
        """Make one step in having a source fetched by another runner (`sourcesFrom`), or in fetching one for it."""
        return await self._fetch_requests.relay(step)

    async def facts(self, query: link.FactQuery) -> link.FactChanges:
        return await self._caches.read_changes(query)

    async def fail_run(self, run: UUID, incarnation: UUID, reason: Reason, message: str) -> None:
        """Fail a claimed run that cannot be handed to its RTE, which would otherwise ask for it again and again."""
        outcome = Outcome(ending=Phase.FAILED, reason=reason, message=message, hosts_known=True)
        await self.finish(Finish(run=run, incarnation=incarnation, events=0, outcome=outcome))

    async def append(self, batch: Batch) -> None:
        if has_facts := any(event.progress and event.progress.facts for event in batch.events):
            await self._caches.store(batch)
        outputs = [event.progress.outputs for event in batch.events if event.progress and event.progress.outputs]
        # Outputs are stored as text, because jsonb would reorder their keys and round their numbers.
        stored_apart = {"__all__": {"progress": {"outputs", "facts"}}} if outputs or has_facts else None
        await self._db.call(
            "append",
            run=batch.run,
            incarnation=batch.incarnation,
            first=batch.first,
            events=link.EVENTS.dump_json(batch.events, exclude_none=True, exclude=stored_apart).decode(),
            revision=batch.revision,
            inventory_revisions=json.dumps(batch.inventory_revisions) if batch.inventory_revisions else None,
            runner=self._runner,
            bytes=_measure_output(batch.events) if self._limits else 0,
            most_bytes=self._limits and self._limits.output_bytes,
            outputs=_serialize_outputs(outputs[-1]) if outputs else None,
        )

    async def finish(self, finish: Finish) -> None:
        outcome = await self._caches.fail_if_facts_refused(finish.run, finish.outcome)
        if_retried = RunOutputs(outputs=outcome.outputs_if_retried, not_aggregated=outcome.not_aggregated)
        await self._db.call(
            "finish",
            run=finish.run,
            incarnation=finish.incarnation,
            events=finish.events,
            outcome=outcome.model_dump_json(exclude=OUTPUT_FIELDS),
            outputs=_serialize_outputs(outcome, has_exact=outcome.hosts_known or bool(outcome.exact_outputs)),
            outputs_if_retried=_serialize_outputs(if_retried, has_exact=False),
            runner=self._runner,
        )
