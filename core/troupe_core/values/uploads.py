"""The value of a parameter of the type `file`, and the limit on its size."""

import hashlib
from typing import Self

from troupe_core.values.phrases import counted

# The files of one Launch are stored in its spec, which the API server writes again at each change of its status.
MAX_FILES_BYTES = 256 * 1024
FILES_LIMIT = f"{MAX_FILES_BYTES // 1024} KiB"


class UploadedFile(str):
    """A file that a launcher has given. As text it is the file's size and digest.

    So whatever shows, stores or compares a Launch's values handles a file without ever seeing its content.
    """

    content: bytes

    @classmethod
    def of(cls, content: bytes) -> Self:
        file = cls(f"{counted(len(content), 'byte')}, sha256:{hashlib.sha256(content).hexdigest()}")
        file.content = content
        return file
