"""The replica's slots: it claims runs, keeps its lease and drains."""

import asyncio
import contextlib
from collections import deque
from importlib.metadata import version
from uuid import UUID, uuid4

from troupe_core import VERSION
from troupe_core.api.states import Phase, Reason
from troupe_core.protocol.link import RUNS_REMEMBERED, Assignment, Claim, Heartbeat, StartedRun
from troupe_core.runtime.errors import UnavailableError
from troupe_core.runtime.tasks import in_background, log, repeat, report_failure, wait_for_event
from troupe_rte.engine.process import sandbox
from troupe_rte.engine.protocol import now
from troupe_rte.output import outcome
from troupe_rte.output.spool import RunSpool, Spool
from troupe_rte.prepare.relay import Courier
from troupe_rte.replica.fetch_requests import FetchRequests
from troupe_rte.replica.old_spool import convert_old_folders
from troupe_rte.replica.run import Facilities, Run

# A fenced run is ended when this share of the lease has passed; the rest is for the kill and for clock drift.
FENCE_SHARE = 0.9
FLUSH_SECONDS = 20


class Worker:
    def __init__(self, facilities: Facilities) -> None:
        self._facilities = facilities
        self._link = facilities.link
        self._settings = settings = facilities.host.settings
        self.spool = Spool(facilities.host.spool, settings.rte_spool_size)
        self.runs: dict[UUID, Run] = {}
        self.identity = Heartbeat(
            incarnation=uuid4(),
            id=settings.replica_id,
            max_jobs=settings.rte_max_jobs,
            memory=facilities.host.memory,
            lease_seconds=settings.rte_lease_seconds,
            version=VERSION,
            ansible=version("ansible-core"),
            sandbox=f"landlock-{sandbox.abi()}" if sandbox.abi() else "none",
        )
        self._courier = Courier(self._link, self.identity.incarnation)
        self._errands = FetchRequests(facilities, self._courier)
        self.beat_now = asyncio.Event()
        self.stop_asked = asyncio.Event()
        self._reached_ledger = False
        self.superseded = False
        self._accepted: bool | None = None
        self._introduced = False
        self._ticket = 0
        self._lease_seconds = settings.rte_lease_seconds
        self._ran: deque[StartedRun] = deque(maxlen=RUNS_REMEMBERED)
        self._early_beat: asyncio.TimerHandle | None = None
        self._claims_asked = 0
        self._claim_in_doubt = False
        self._claiming = asyncio.Lock()
        self._beating = asyncio.Lock()
        self._idle = asyncio.Event()
        self._idle.set()

    @property
    def draining(self) -> bool:
        return self.stop_asked.is_set()

    @property
    def refusal(self) -> str | None:
        """Why no run can be taken now."""
        if self.draining:
            return "draining"
        if 0 < self._settings.rte_max_jobs <= len(self.runs) or self.spool.full:
            return "full"
        # An inbound RTE is dialled only once its pod is ready, and an outbound one may wait hours for approval.
        return "starting" if self._settings.rte_mode == "database" and not self._reached_ledger else None

    async def serve(self) -> None:
        """Returns after a drain."""
        beating, fetching = asyncio.create_task(self._keep_lease()), asyncio.create_task(self._errands.serve())
        await self.stop_asked.wait()
        await self._drain()
        beating.cancel()
        fetching.cancel()  # Another replica takes over what is left.
        await asyncio.wait([fetching], timeout=FLUSH_SECONDS)
        if self._introduced and not self.runs:
            with contextlib.suppress(UnavailableError, TimeoutError):
                async with asyncio.timeout(2):
                    await self._heartbeat(leaving=True)

    async def _keep_lease(self) -> None:
        # What the previous process left in the spool is delivered first, because the first heartbeat abandons its runs.
        convert_old_folders(self.spool.folder)
        for leftover in self.spool.leftovers():
            cause = f"the RTE replica {self.identity.id} restarted during the run"
            ending = outcome.abandoned(Reason.REPLICA_RESTARTED, cause)
            leftover.close(ending.model_copy(update={"hosts_known": leftover.is_whole}))
            await leftover.ship(self._link)
        await repeat(self._beat_and_claim, self._settings.rte_heartbeat_seconds, self.beat_now)

    async def _beat_and_claim(self) -> None:
        await self._heartbeat()
        if not self._accepted:
            asyncio.get_running_loop().call_later(1, self.beat_now.set)
            return
        self.claim_soon()
        if self._lease_seconds < 3 * self._settings.rte_heartbeat_seconds:  # It was granted less than it asked for.
            if self._early_beat:
                self._early_beat.cancel()
            self._early_beat = asyncio.get_running_loop().call_later(self._lease_seconds / 3, self.beat_now.set)

    def claim_soon(self) -> None:
        """One claim may wait behind the one under way, which could have looked too early."""
        if self._claims_asked < 2:
            in_background(self._claim_quietly())

    def _fence_from(self, sent: float) -> float:
        return sent + self._lease_seconds * FENCE_SHARE

    async def _heartbeat(self, *, leaving: bool = False) -> None:
        async with self._beating:
            sent = now()
            state = {"first": not self._introduced, "leaving": leaving, "draining": self.draining}
            room = {"disk": self._facilities.host.free_disk}
            work = {"held": list(self.runs), "ticket": self._ticket, "ran": list(self._ran)}
            orders = await self._link.heartbeat(beat := self.identity.model_copy(update=state | room | work))
            self._lease_seconds = orders.lease_seconds or self._lease_seconds
            if orders.accepted != self._accepted:
                log.info("ready for runs" if orders.accepted else "waiting for a Runner with this URL and token")
            self._reached_ledger, self._accepted = True, orders.accepted
            self._introduced |= orders.accepted
        if orders.has_errands or self._errands.held:
            self._errands.look_now.set()
        for run in self.runs.keys() & beat.held:
            if relay := self.runs[run].relay:
                relay.look_again.set()
            if run in orders.stop:
                # If the ledger has ended the run, this changes nothing; otherwise it has been aborted.
                self.runs[run].stop(outcome.ended(Phase.ABORTED, Reason.ABORTED, "the run was stopped"))
            else:
                self.runs[run].extend_lease(self._fence_from(sent))
        if orders.superseded and not self.superseded:
            self.superseded = True
            self.stop_asked.set()

    async def offered(self) -> int:
        """Answer an offer with the number of runs claimed. A caller that goes away does not interrupt a claim."""
        if not self._accepted:
            await self._heartbeat()
        return await asyncio.shield(self._claim())

    async def _claim(self) -> int:
        claimed = 0
        async with self._claiming:
            while (repeated := self._claim_in_doubt) or not self.refusal:
                sent = now()
                self._claim_in_doubt = False
                try:
                    assignment = await self._link.claim(
                        Claim(
                            incarnation=self.identity.incarnation,
                            ticket=self._ticket + 1,
                            disk=self._facilities.host.free_disk,
                        )
                    )
                except UnavailableError:
                    # It may have been committed. Asking again with the same ticket finds out.
                    self._claim_in_doubt = True
                    asyncio.get_running_loop().call_later(0.5, self.beat_now.set)
                    raise
                finally:
                    self._ticket += not self._claim_in_doubt
                if assignment:
                    self._start(assignment, self._fence_from(sent))
                    claimed += 1
                elif not repeated:
                    break
        return claimed

    async def _claim_quietly(self) -> None:
        self._claims_asked += 1
        try:
            await self._claim()
        except Exception as error:
            report_failure("cannot claim", error)
        finally:
            self._claims_asked -= 1

    def _start(self, assignment: Assignment, lease: float) -> None:
        spool = RunSpool(self.spool, assignment.run, self.identity.incarnation)
        self.runs[assignment.run] = run = Run(assignment, self._facilities, spool, lease, self._courier)
        self._ran.append(StartedRun(job=assignment.job, slice=assignment.slice, attempt=assignment.attempt))
        self._idle.clear()
        in_background(self._see_through(run))

    async def _see_through(self, run: Run) -> None:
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
        await self._claim_quietly()

    async def _drain(self) -> None:
        seconds = self._settings.rte_drain_seconds
        log.info("draining: %d running, %g seconds of grace", len(self.runs), seconds)
        self.beat_now.set()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(FLUSH_SECONDS), self._claiming:
                pass  # A claim under way may yet bring a run.
        if self._claim_in_doubt:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._claim_quietly(), 2)
        deadline = now() + seconds
        for run in list(self.runs.values()):
            await wait_for_event(run.ended, deadline - now())
        # For a ledger that is away, it waits a lease and not the rest of the drain: it may never return.
        await wait_for_event(self._idle, min(deadline - now(), self._settings.rte_lease_seconds))
        self.cut_short()
        await wait_for_event(self._idle, FLUSH_SECONDS)

    def cut_short(self) -> None:
        cause = f"the RTE replica {self.identity.id} shut down before the run had finished (RTE_DRAIN_SECONDS)"
        ending = outcome.abandoned(Reason.DRAINED, cause)
        for run in self.runs.values():
            run.stop(ending)
