"""Converts the spool folders that Troupe's first release left on disk, so that their results are still delivered.

The spool holds a run's output and result until the database has stored them. The first release wrote each host's result
into the file `finish`. Later releases send host results as progress events, and ignore them in that file.
"""

import contextlib
import json
from datetime import UTC, datetime
from pathlib import Path

from troupe_core.protocol.link import EVENTS, MAX_BATCH_EVENTS, Event, Progress


def convert_old_folders(spool: Path) -> None:
    for finish_file in spool.glob("*_*/finish"):
        with contextlib.suppress(ValueError):  # The spool also ignores a file that a power cut has truncated.
            _move_results_into_events(finish_file)


def _move_results_into_events(finish_file: Path) -> None:
    finish = json.loads(finish_file.read_bytes())
    if not (results := finish["outcome"].pop("results", None)):
        return
    for start in range(0, len(results), MAX_BATCH_EVENTS):
        # With `listed`, a retry covers only the hosts that are not ok, as it did in the first release.
        progress = Progress(hosts=results[start : start + MAX_BATCH_EVENTS], listed=True)
        finish["events"] += 1
        events = EVENTS.dump_json([Event(kind="progress", at=datetime.now(UTC), progress=progress)])
        finish_file.with_name(f"{finish['events']:012}.events").write_bytes(events)
    # This file is replaced last, so that a conversion which is interrupted is simply repeated.
    draft = finish_file.with_name("draft")
    draft.write_text(json.dumps(finish))
    draft.rename(finish_file)
