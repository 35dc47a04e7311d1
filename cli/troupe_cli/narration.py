"""Makes filtered output readable: a task's banner belongs to no host, and some callbacks print no result at all."""

from collections.abc import Iterator

from troupe_core.protocol.pages import HostRow, LoggedEvent

RESULTS = {
    "runner_on_ok": "ok",
    "runner_on_failed": "failed",
    "runner_on_skipped": "skipping",
    "runner_on_unreachable": "unreachable",
}


def is_silent_failure(event: LoggedEvent) -> bool:
    return bool(event["failed"] and event["kind"] in RESULTS and not event["stdout"].strip())


class Narrator:
    def __init__(self, *, one_host: bool) -> None:
        self.rows: dict[str | None, HostRow] = {}
        self._one_host = one_host
        self._heading: object = None
        self._has_spoken = False

    def tell(self, events: list[LoggedEvent]) -> Iterator[LoggedEvent]:
        for event in events:
            is_result = event["kind"] in RESULTS
            if is_result and not event["stdout"].strip() and not self._has_spoken:
                event = event | {"stdout": self._line(event)}
            heading = event["slice"], event["attempt"], event["task"]
            if event["task"] and event["stdout"] and heading != self._heading:
                self._heading = heading
                yield event | {"stdout": f"TASK [{event['task']}]\n"}
            yield event
            self._has_spoken = not is_result and event["kind"].startswith("runner_item")
            if self._one_host and is_result:  # The next task may have the same name.
                self._heading = None

    def _line(self, event: LoggedEvent) -> str:
        word = "changed" if event.get("changed") and event["kind"] == "runner_on_ok" else RESULTS[event["kind"]]
        row = self.rows.get(event["host"]) if event["failed"] else None
        message = row["message"] if row and (row["task"] or "").endswith(event["task"] or "") else None
        return f"{word}: [{event['host']}]" + (f": {message}\n" if message else "\n")
