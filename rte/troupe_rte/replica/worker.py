"""The main loop of an RTE replica, which is one process that runs Ansible for a runner's queue.

The worker claims runs while it has free slots, and sends the heartbeats that renew its lease. If the lease expires, the
database abandons its runs. After SIGTERM the worker drains: it claims no more, and lets its runs finish.
"""

import asyncio
import contextlib
from collections import deque
from uuid import UUID, uuid4

from troupe_core import VERSION
from troupe_core.api.states import Phase, Reason
from troupe_core.protocol.link import RUNS_REMEMBERED, Assignment, Claim, Heartbeat, StartedRun
from troupe_core.runtime.errors import UnavailableError
from troupe_core.runtime.tasks import in_background, log, repeat, report_failure, wait_for_event
from troupe_engine.protocol import now
from troupe_rte.output import outcome
from troupe_rte.output.spool import RunSpool, Spool
from troupe_rte.prepare.relay import RelayClient
from troupe_rte.replica.fetch_requests import SourceFetcher
from troupe_rte.replica.old_spool import convert_old_folders
from troupe_rte.replica.run import Run, SharedResources

# A run that holds a lock, or that may be retried, must be dead before the lease expires. Without a heartbeat, it is
# killed after this share of the lease. The rest allows for the kill itself and for clock drift.
KILL_AT_LEASE_SHARE = 0.9
FLUSH_SECONDS = 20


class Worker:
    """Holds the replica's runs. Setting `beat_now` sends a heartbeat at once, and `stop_requested` starts the drain."""

    def __init__(self, resources: SharedResources) -> None:
        self._resources = resources
        self._link = resources.link
        self._settings = settings = resources.machine.settings
        self.spool = Spool(resources.machine.spool, settings.rte_spool_size)
        self.runs: dict[UUID, Run] = {}
        self.identity = Heartbeat(
            incarnation=uuid4(),
            id=settings.replica_id,
            max_jobs=settings.rte_max_jobs,
            memory=0,
            lease_seconds=settings.rte_lease_seconds,
            version=VERSION,
            ansible="",
            sandbox="none",
        )
        self._relay_client = RelayClient(self._link, self.identity.incarnation)
        self._fetch_requests = SourceFetcher(resources, self._relay_client)
        self.beat_now = asyncio.Event()
        self.stop_requested = asyncio.Event()
        self.engine_known = asyncio.Event()
        """Is set once the engine has become ready, or has said why it cannot."""
        self.superseded = False
        self._accepted: bool | None = None
        """Whether the latest heartbeat was accepted. It is None until one has reached the database."""
        self._was_accepted = False
        self._ticket = 0
        self._lease_seconds = settings.rte_lease_seconds
        self._started_runs: deque[StartedRun] = deque(maxlen=RUNS_REMEMBERED)
        self._extra_heartbeat: asyncio.TimerHandle | None = None
        self._pending_claims = 0
        self._claim_in_doubt = False
        self._claim_lock = asyncio.Lock()
        self._heartbeat_lock = asyncio.Lock()
        self._idle = asyncio.Event()
        self._idle.set()

    @property
    def draining(self) -> bool:
        return self.stop_requested.is_set()

    @property
    def refusal(self) -> str | None:
        """The reason why the replica cannot take a run now, or None if it can."""
        if self.draining:
            return "draining"
        if error := self._resources.engine.error:
            return error
        if 0 < self._settings.rte_max_jobs <= len(self.runs) or self.spool.full:
            return "full"
        # A refusal also makes the pod unready, so the socket modes never report "starting". An operator dials an
        # inbound RTE only once its pod is ready, and an outbound RTE may wait for hours until its Runner is approved.
        return "starting" if self._settings.rte_mode == "database" and self._accepted is None else None

    def on_engine_change(self) -> None:
        """Report the engine's new state with a heartbeat. If the engine was lost, so were the runs."""
        engine = self._resources.engine
        found: dict[str, object] = {"engine_error": engine.error}
        if engine.error:
            for run in self.runs.values():
                run.stop(outcome.abandoned(Reason.PROCESS_KILLED, "the engine's container stopped during the run"))
        elif greeting := engine.greeting:
            log.info("ansible-core %(ansible)s, Python %(python)s, sandbox %(sandbox)s", greeting)
            found |= {"ansible": greeting["ansible"], "python": greeting["python"], "sandbox": greeting["sandbox"]}
            found["memory"] = self._settings.rte_memory or greeting["memory"]
        self.identity = self.identity.model_copy(update=found)
        self.engine_known.set()
        self.beat_now.set()

    async def serve(self) -> None:
        """Work until `stop_requested` is set, then drain, and tell the database that the replica is leaving."""
        heartbeats = asyncio.create_task(self._keep_lease())
        fetching = asyncio.create_task(self._fetch_requests.serve())
        await self.stop_requested.wait()
        await self._drain()
        heartbeats.cancel()
        fetching.cancel()  # Another replica takes over the unfinished fetch requests.
        await asyncio.wait([fetching], timeout=FLUSH_SECONDS)
        if self._was_accepted and not self.runs:
            with contextlib.suppress(UnavailableError, TimeoutError):
                async with asyncio.timeout(2):
                    await self._heartbeat(leaving=True)

    async def _keep_lease(self) -> None:
        # What the previous process left in the spool is delivered first, because the first heartbeat abandons its runs.
        convert_old_folders(self.spool.folder)
        for leftover in self.spool.reopen_undelivered():
            cause = f"the RTE replica {self.identity.id} restarted during the run"
            ending = outcome.abandoned(Reason.REPLICA_RESTARTED, cause)
            leftover.close(ending.model_copy(update={"hosts_known": leftover.is_from_this_boot}))
            await leftover.deliver(self._link)
        await repeat(self._heartbeat_and_claim, self._settings.rte_heartbeat_seconds, self.beat_now)

    async def _heartbeat_and_claim(self) -> None:
        await self._heartbeat()
        if not self._accepted:
            asyncio.get_running_loop().call_later(1, self.beat_now.set)
            return
        self.claim_soon()
        # The operator may have granted a shorter lease than was requested, which needs more frequent heartbeats.
        if self._lease_seconds < 3 * self._settings.rte_heartbeat_seconds:
            if self._extra_heartbeat:
                self._extra_heartbeat.cancel()
            self._extra_heartbeat = asyncio.get_running_loop().call_later(self._lease_seconds / 3, self.beat_now.set)

    def claim_soon(self) -> None:
        """Claim in the background. One more claim may queue behind one in progress, which may miss the new run."""
        if self._pending_claims < 2:
            in_background(self._claim_or_log())

    def _kill_deadline(self, sent: float) -> float:
        return sent + self._lease_seconds * KILL_AT_LEASE_SHARE

    async def _heartbeat(self, *, leaving: bool = False) -> None:
        async with self._heartbeat_lock:
            sent = now()
            state = {"first": not self._was_accepted, "leaving": leaving, "draining": self.draining}
            disk = {"disk": self._resources.machine.free_disk}
            work = {"held": list(self.runs), "ticket": self._ticket, "ran": list(self._started_runs)}
            reply = await self._link.heartbeat(beat := self.identity.model_copy(update=state | disk | work))
            self._lease_seconds = reply.lease_seconds or self._lease_seconds
            if reply.accepted != self._accepted:
                log.info("ready for runs" if reply.accepted else "waiting for a Runner with this URL and token")
            self._accepted = reply.accepted
            self._was_accepted |= reply.accepted
        if (reply.has_fetch_requests and not self._resources.engine.error) or self._fetch_requests.held:
            self._fetch_requests.poll_now.set()
        for run in self.runs.keys() & beat.held:
            if relay := self.runs[run].relay:
                relay.wake()
            if run in reply.stop:
                # Either the Job was aborted, or the database has already ended the run and ignores this result.
                self.runs[run].stop(outcome.ended(Phase.ABORTED, Reason.ABORTED, "the run was stopped"))
            else:
                self.runs[run].extend_lease(self._kill_deadline(sent))
        if reply.superseded and not self.superseded:
            self.superseded = True
            self.stop_requested.set()

    async def offered(self) -> int:
        """Claim runs for the operator's offer, and return how many. A cancelled request does not interrupt a claim."""
        if not self._accepted:
            await self._heartbeat()
        return await asyncio.shield(self._claim())

    async def _claim(self) -> int:
        """Claim and start runs until the replica is full or the queue is empty, and return how many."""
        claimed = 0
        async with self._claim_lock:
            while (repeated := self._claim_in_doubt) or not self.refusal:
                sent = now()
                self._claim_in_doubt = False
                try:
                    disk = self._resources.machine.free_disk
                    claim = Claim(incarnation=self.identity.incarnation, ticket=self._ticket + 1, disk=disk)
                    assignment = await self._link.claim(claim)
                except UnavailableError:
                    # The claim may have been committed. Repeating it with the same ticket returns its run, if any.
                    self._claim_in_doubt = True
                    asyncio.get_running_loop().call_later(0.5, self.beat_now.set)
                    raise
                finally:
                    self._ticket += not self._claim_in_doubt
                if assignment:
                    self._start(assignment, self._kill_deadline(sent))
                    claimed += 1
                elif not repeated:
                    break
        return claimed

    async def _claim_or_log(self) -> None:
        self._pending_claims += 1
        try:
            await self._claim()
        except Exception as error:
            report_failure("cannot claim", error)
        finally:
            self._pending_claims -= 1

    def _start(self, assignment: Assignment, lease: float) -> None:
        spool = RunSpool(self.spool, assignment.run, self.identity.incarnation)
        self.runs[assignment.run] = run = Run(assignment, self._resources, spool, lease, self._relay_client)
        self._started_runs.append(StartedRun(job=assignment.job, slice=assignment.slice, attempt=assignment.attempt))
        self._idle.clear()
        in_background(self._complete_run(run))

    async def _complete_run(self, run: Run) -> None:
        job = run.assignment
        title = f"{job.namespace}/{job.name} slice {job.slice} attempt {job.attempt}"
        log.info("%s started", title)
        try:
            result = await run.complete()
            log.info("%s ended %s (%s)", title, result.ending, result.reason)
        finally:
            del self.runs[job.run]
            if not self.runs:
                self._idle.set()
        await self._claim_or_log()

    async def _drain(self) -> None:
        """Let the runs finish within RTE_DRAIN_SECONDS, and then stop those that are left."""
        seconds = self._settings.rte_drain_seconds
        log.info("draining: %d running, %g seconds of grace", len(self.runs), seconds)
        self.beat_now.set()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(FLUSH_SECONDS), self._claim_lock:
                pass  # This waits for a claim in progress, which may still bring a run.
        if self._claim_in_doubt:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._claim_or_log(), 2)
        deadline = now() + seconds
        for run in list(self.runs.values()):
            await wait_for_event(run.ended, deadline - now())
        # The runs must still deliver their results. The wait is at most one lease, since the database may never return.
        await wait_for_event(self._idle, min(deadline - now(), self._settings.rte_lease_seconds))
        self.abandon_runs()
        await wait_for_event(self._idle, FLUSH_SECONDS)

    def abandon_runs(self) -> None:
        """Stop all runs now, and report them as abandoned."""
        cause = f"the RTE replica {self.identity.id} shut down before the run had finished (RTE_DRAIN_SECONDS)"
        ending = outcome.abandoned(Reason.DRAINED, cause)
        for run in self.runs.values():
            run.stop(ending)
