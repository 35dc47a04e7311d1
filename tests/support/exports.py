"""Lets a test or a benchmark read an export from the operator's reader, without an operator or an API server."""

import json
from types import SimpleNamespace

from tests.support.database import CIPHER
from tests.support.memory_cluster import MemoryCluster
from tests.support.operator_context import operator_context
from troupe_core import LOG_KEY_HEADER
from troupe_operator.histories.controller import derive_archive_key
from troupe_operator.http.history import HistoryReader


class LocalArchive:
    """Stands in for a client's `Archive` of the namespace `a`. Queries and answers are encoded as for the log port."""

    namespace = "a"

    def __init__(self, db, archive_id):
        self.id, self.cluster = archive_id, MemoryCluster()
        self._reader = HistoryReader(operator_context(db=db, cipher=CIPHER, kube=self.cluster), database_size=None)

    @classmethod
    async def open(cls, db_harness):
        return cls(db_harness.db, await db_harness.archive())

    async def query_endpoint(self, part, query):
        request = SimpleNamespace(
            match_info={"archive": str(self.id), "part": part},
            query={name: str(value) for name, value in query.items()},
            headers={LOG_KEY_HEADER: derive_archive_key(CIPHER, self.id)},
        )
        return json.loads(json.dumps(await self._reader.read(request)))
