"""The error with which the API refuses a call."""


class RefusalError(Exception):
    """The client gets this status, and a JSON object with `detail` and the further `fields`."""

    def __init__(self, status: int, detail: str, **fields: object) -> None:
        super().__init__(detail)
        self.status, self.fields = status, fields
