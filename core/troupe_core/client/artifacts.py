"""Lists and downloads a Job's artifacts, the files that its playbook has left in the folder `troupe_artifacts`.

They come from the operator's log port, and whoever may read the Job's output may read them.
"""

import base64
import hashlib
from collections.abc import AsyncIterator

from troupe_core.client.logs import AuthorizedLog, read_part
from troupe_core.client.session import Session
from troupe_core.protocol.log_pages import Artifact
from troupe_core.runtime.errors import DeclinedError


async def list_artifacts(session: Session, job: AuthorizedLog) -> list[Artifact]:
    found: list[Artifact] = (await read_part(session, job, "artifacts", {}))["artifacts"]
    return found


async def read_content(session: Session, job: AuthorizedLog, artifact: Artifact) -> AsyncIterator[bytes]:
    """Yields the content in pages. The last page comes only if the whole content has the right digest."""
    digest, received = hashlib.sha256(), 0
    while received < artifact["size"]:
        answer = await read_part(session, job, "artifact", {"number": artifact["number"], "start": received})
        if not (page := base64.b64decode(answer["content"])):
            raise DeclinedError(f"the artifact '{artifact['path']}' is no longer kept")
        digest.update(page)
        received += len(page)
        if received >= artifact["size"] and digest.hexdigest() != artifact["sha256"]:
            raise DeclinedError(f"the artifact '{artifact['path']}' is damaged: its SHA-256 digest is wrong")
        yield page
