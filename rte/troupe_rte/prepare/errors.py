"""The errors that stop a run while it is being prepared. Each `PermanentError` here fails the Job with its reason."""

from troupe_core.api.states import Reason
from troupe_core.runtime.errors import PermanentError
from troupe_core.values.sizes import format_quantity


class ToolError(Exception):
    """A helper program such as git has failed. The message holds the last lines that it printed."""


class SourceError(PermanentError):
    def __init__(self, message: str) -> None:
        super().__init__(Reason.SOURCE_ERROR, message)


class SourceTooLargeError(PermanentError):
    def __init__(self, limit: int) -> None:
        message = f"the source or its requirements exceed {format_quantity(limit)} (RTE_SOURCE_SIZE)"
        super().__init__(Reason.SOURCE_TOO_LARGE, message)
