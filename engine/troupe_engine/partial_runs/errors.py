"""The two ways in which a partial run is refused, because it would not give the result of a whole run."""

from troupe_core.api.states import Reason
from troupe_core.runtime.errors import PermanentError
from troupe_engine.checkpoints.files import MAX_BYTES
from troupe_engine.playbook.outline import Play

FILES_TOO_LARGE = f"only {MAX_BYTES // 2**20} MiB of files are kept for later runs"


class NotSliceableError(PermanentError):
    """The play would behave differently if its hosts were divided over several runs."""

    def __init__(self, play: Play, cause: str) -> None:
        super().__init__(Reason.NOT_SLICEABLE, f"the play '{play.key}' cannot run in slices: {cause}")


class IncompleteError(PermanentError):
    """A retry or a rerun cannot finish its hosts without running the other hosts again."""

    def __init__(self, cause: str) -> None:
        message = f"these hosts cannot be finished without the others: {cause}; run the whole Job again"
        super().__init__(Reason.INCOMPLETE, message)
