"""The exceptions that cross package boundaries. An exception's class tells the caller whether to retry."""

from troupe_core.api.states import Reason


class ErrorWithReason(Exception):
    """An error that is shown in a resource's status, as a one-word `reason` and a message."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class NotUsableError(ErrorWithReason):
    """A resource has to wait until someone fixes something, such as a missing Secret. The message says what to do."""


class PermanentError(ErrorWithReason):
    """A Job can never run or never succeed, so waiting and retrying are of no use."""


class SettingError(Exception):
    """An environment variable has a value that cannot work. The program exits with the message, which names it."""


class UnavailableError(Exception):
    """The database or the API server cannot be used now. The failed call may or may not have taken effect."""


class RefusedError(Exception):
    """The database will never accept this call, so it must not be retried.

    The message quotes none of the call's values, because they may be secret.
    """


class DeclinedError(Exception):
    """What a user has asked for cannot be done. The message is written for that user."""


class MissingError(DeclinedError):
    """The resource that a user has named does not exist."""
