"""What the operator's parts share."""

import asyncio
from collections import defaultdict
from uuid import uuid4

from troupe_core.kube.client import Kube, is_final
from troupe_core.ledger.database import Database
from troupe_core.security.sealing import Seal
from troupe_operator.control.metrics import Metrics
from troupe_operator.control.store import Resources
from troupe_operator.control.workqueue import WorkQueue
from troupe_operator.settings import OperatorSettings

ANY_RUNNER = "a runner"


class Operator:
    def __init__(self, settings: OperatorSettings, kube: Kube) -> None:
        self.settings = settings
        self.kube = kube
        self.id = uuid4()
        self.db = Database(settings.database_url, connections=8)
        # Readers of output get connections of their own, so that they cannot hold up jobs.
        self.log_db = Database(settings.database_url, connections=2)
        self.seal = Seal(settings.encryption_secret)
        self.metrics = Metrics()
        self.home = settings.operator_namespace or kube.namespace
        watched = settings.watch_namespaces
        self.scopes: list[str | None] = [None] if "*" in watched else [*sorted({self.home, *watched})]
        self.not_ready: str | None = "starting"
        self.unwritable: str | None = None
        """Why the ledger takes no writes."""
        self.leading = False
        """Only the leader scales pools and exports the ledger's gauges. All else is safe to do twice."""

        self.jobs = Resources(kube, "jobs", keep=lambda job: not is_final(job))
        self.runners = Resources(kube, "runners")
        self.cron_jobs = Resources(kube, "cronjobs")
        # Admission has a queue of its own and writes no resource, so a backlog of status writes delays no start.
        self.to_admit, self.to_report, self.to_retire = WorkQueue(), WorkQueue(), WorkQueue()
        self.to_declare, self.to_schedule = WorkQueue(), WorkQueue()
        self.runners_changed, self.sweep_now = asyncio.Event(), asyncio.Event()
        self.has_listed_jobs = False
        self.unverified_epoch: str | None = None
        self.waiters: defaultdict[str, set[str]] = defaultdict(set)
        """Pending Jobs, by the key of the Job that they wait for, or by ANY_RUNNER."""

    def serves(self, key: str) -> bool:
        return self.scopes == [None] or key.partition("/")[0] in self.scopes

    def wake_waiters(self, awaited: str) -> None:
        for key in self.waiters.pop(awaited, ()):
            self.to_admit.add(key)
