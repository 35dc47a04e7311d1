"""The caches and clients that all calls of the API share."""

import asyncio

from troupe_core.client.session import Session
from troupe_web.cluster_cache import ClusterCache
from troupe_web.console.awx_api.callers import Callers, Network
from troupe_web.console.awx_api.catalog import Catalog
from troupe_web.console.awx_api.failure_limit import FailureLimit
from troupe_web.console.awx_api.job_ids import JobIds
from troupe_web.console.awx_api.launch_store import LaunchStore
from troupe_web.console.awx_api.tokens import TokenChecker

MAX_WRONG_KEYS_PER_MINUTE = 10


class Backend:
    """Creating it starts the watches. `config_map` is the console's own ConfigMap."""

    def __init__(self, cluster: ClusterCache, config_map: str, trusted_proxies: list[Network]) -> None:
        self.catalog = Catalog(cluster.kube, cluster.scopes)
        self.launches = LaunchStore(Session(cluster.kube, ""), cluster.scopes)
        self.job_ids = JobIds(cluster.kube, config_map)
        self.tokens = TokenChecker(cluster.kube)
        self.callers = Callers(trusted_proxies)
        self.wrong_callback_keys = FailureLimit(MAX_WRONG_KEYS_PER_MINUTE)
        self._mirrors = self.catalog.templates, self.catalog.inventories, self.launches.mirrors

    async def wait_until_ready(self) -> None:
        await asyncio.gather(*(mirrors.wait_for_first_lists() for mirrors in self._mirrors))

    async def close(self) -> None:
        self.callers.close()
        await asyncio.gather(*(mirrors.close() for mirrors in self._mirrors))
