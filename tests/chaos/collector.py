"""Reads what a user can see of each Job in a chaos test: its status, its output and its host results.

A long test reads and deletes old Jobs as it goes. Otherwise every restart of an operator would list thousands of Jobs,
which is slow under qemu.
"""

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

# This is longer than the time between any dump and its restore, so no restore brings a deleted Job back unfinished.
MIN_AGE_SECONDS = 120


@dataclass
class VisibleJob:
    """What a user can see of one Job."""

    job: dict
    log: str
    hosts: list[dict]


def read(stack, job):
    def fetch_list(name):
        """Fetch the Job's "events" or "hosts".

        The list is empty if the database has no such Job, as after a restore.
        """
        if "log" not in job["status"]:
            return []
        url = f"{stack.log_url}/jobs/{job['metadata']['uid']}/{name}"
        headers = {LOG_KEY_HEADER: job["status"]["log"]["key"]}
        code, text = until(lambda: (answer := fetch(url, headers=headers))[0] in (200, 403) and answer, "the log")
        return json.loads(text)[name] if code == 200 else []

    return VisibleJob(
        job, COLOUR.sub("", "".join(event["stdout"] for event in fetch_list("events"))), fetch_list("hosts")
    )


def is_old(job):
    """Return whether the Job ended long enough ago to be deleted. A Launch's steps are never deleted."""
    ended = job["status"].get("completionTime")
    is_step = "ownerReferences" in job["metadata"]
    return ended and not is_step and time.time() - datetime.fromisoformat(ended).timestamp() > MIN_AGE_SECONDS


class JobCollector:
    """Reads and deletes old Jobs while the test runs. `collected` keeps what it has read, by name."""

    def __init__(self, stack):
        self._stack, self.collected = stack, {}

    def collect_until(self, feeding):
        """Collect old Jobs at intervals, until the future `feeding` has created all Jobs."""
        while wait([feeding], MIN_AGE_SECONDS).not_done:
            for job in self._list_old_jobs():
                with contextlib.suppress(OSError, http.client.HTTPException, RefusedError):
                    self._collect(job)

    def _list_old_jobs(self):
        with contextlib.suppress(OSError, http.client.HTTPException, RefusedError):
            return [*filter(is_old, self._stack.list())]
        return []

    def _collect(self, job):
        name = job["metadata"]["name"]
        # A Job without output or hosts may have been read during a restore. It stays, and is read again at the end.
        if name in self.collected or ((seen := read(self._stack, job)).log and seen.hosts):
            self.collected[name] = self.collected.get(name) or seen
            self._stack.delete(name)
