"""Reads what a user can see of each Job, and deletes the old ones: under qemu, every restart would list thousands."""

import contextlib
import http.client
import json
import time
from concurrent.futures import wait
from dataclasses import dataclass
from datetime import datetime

from hack.kubernetes import RefusedError
from hack.processes import fetch, until
from tests.support.stack import COLOUR
from troupe_core import LOG_KEY_HEADER

# Longer than any dump waits for its restore, so that no restore brings back a deleted Job as unfinished.
RIPE_SECONDS = 120


@dataclass
class Seen:
    job: dict
    log: str
    hosts: list[dict]


def read(stack, job):
    def part(name):
        """Empty if the ledger has no such Job, as after a restore."""
        if "log" not in job["status"]:
            return []
        url = f"{stack.log_url}/jobs/{job['metadata']['uid']}/{name}"
        headers = {LOG_KEY_HEADER: job["status"]["log"]["key"]}
        code, text = until(lambda: (answer := fetch(url, headers=headers))[0] in (200, 403) and answer, "the log")
        return json.loads(text)[name] if code == 200 else []

    return Seen(job, COLOUR.sub("", "".join(event["stdout"] for event in part("events"))), part("hosts"))


def is_ripe(job):
    ended = job["status"].get("completionTime")
    is_step = "ownerReferences" in job["metadata"]
    return ended and not is_step and time.time() - datetime.fromisoformat(ended).timestamp() > RIPE_SECONDS


class Harvest:
    def __init__(self, stack):
        self._stack, self.taken = stack, {}

    def keep_up(self, feeding):
        while wait([feeding], RIPE_SECONDS).not_done:
            for job in self._ripe():
                with contextlib.suppress(OSError, http.client.HTTPException, RefusedError):
                    self._take(job)

    def _ripe(self):
        with contextlib.suppress(OSError, http.client.HTTPException, RefusedError):
            return [*filter(is_ripe, self._stack.list())]
        return []

    def _take(self, job):
        name = job["metadata"]["name"]
        # One without output or hosts stays, and is judged at the end: it may have been read during a restore.
        if name in self.taken or ((seen := read(self._stack, job)).log and seen.hosts):
            self.taken[name] = self.taken.get(name) or seen
            self._stack.delete(name)
