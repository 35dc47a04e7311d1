"""The errors that every layer knows."""

from troupe_core.api.states import Reason


class ErrorWithReason(Exception):
    """For a status: `reason` is one word, and the message a sentence."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class NotUsableError(ErrorWithReason):
    """A resource cannot be acted on for now. The message says how to mend that."""


class PermanentError(ErrorWithReason):
    """A Job can never run, or never end well."""


class SettingError(Exception):
    """A setting cannot work. The message names it."""


class UnavailableError(Exception):
    """The ledger cannot be reached now. A call that raised this may or may not have taken effect."""


class RefusedError(Exception):
    """The ledger will never take this call, so it is not to be repeated. The message quotes none of its values."""


class DeclinedError(Exception):
    """What a user has asked for cannot be done. The message is for them."""


class MissingError(DeclinedError):
    """The cluster has no such resource."""
