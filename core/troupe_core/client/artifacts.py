"""Lists and downloads a Job's artifacts, the files that its playbook has left in the folder `troupe_artifacts`.

They come from the operator's log port, and whoever may read the Job's output may read them.
"""

import base64
import hashlib
import json
from collections.abc import AsyncIterator

from troupe_core.client.logs import AuthorizedLog, read_part
from troupe_core.client.session import Session
from troupe_core.protocol.log_pages import MAX_ARTIFACTS_PER_PAGE, Artifact
from troupe_core.runtime.errors import DeclinedError


async def list_artifacts(session: Session, job: AuthorizedLog) -> list[Artifact]:
    found: list[Artifact] = (await read_part(session, job, "artifacts", {}))["artifacts"]
    return found


class ContentReader:
    """Reads some of a Job's artifacts, in the order of their numbers. Small files share a request."""

    def __init__(self, session: Session, job: AuthorizedLog, wanted: list[Artifact]) -> None:
        self._session, self._job = session, job
        self._numbers = sorted(artifact["number"] for artifact in wanted)
        self._unread: dict[str, str] = {}

    async def read(self, artifact: Artifact) -> AsyncIterator[bytes]:
        """Yields the content in pages. The last page comes only if the whole content has the right digest."""
        digest, received = hashlib.sha256(), 0
        while received < artifact["size"]:
            if not (page := await self._read_page(artifact["number"], received)):
                raise DeclinedError(f"the artifact '{artifact['path']}' is no longer kept")
            digest.update(page)
            received += len(page)
            if received >= artifact["size"] and digest.hexdigest() != artifact["sha256"]:
                raise DeclinedError(f"the artifact '{artifact['path']}' is damaged: its SHA-256 digest is wrong")
            yield page

    async def _read_page(self, number: int, start: int) -> bytes:
        if str(number) not in self._unread:
            first = self._numbers.index(number)
            query = {"numbers": json.dumps(self._numbers[first : first + MAX_ARTIFACTS_PER_PAGE]), "start": start}
            self._unread = (await read_part(self._session, self._job, "artifact", query))["contents"]
        return base64.b64decode(self._unread.pop(str(number), ""))
