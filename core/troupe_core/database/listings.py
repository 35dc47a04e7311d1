"""Reads the hosts or playbooks that a Job has listed from the events in its output."""

from troupe_core import LISTED_HOST
from troupe_core.database import logs
from troupe_core.database.connection import Database
from troupe_core.protocol.listing import LISTED_PLAYBOOK, UNMATCHED_PATTERN, UNMATCHED_PREFIX, Listing


async def load(db: Database, uid: str) -> Listing:
    """Return what the Job has listed. The listing is empty if the Job's output is gone."""
    listing, after, job = Listing(), 0, await logs.load_head(db, uid)
    while job and (page := await logs.read_events(db, job, after, logs.EventFilter())):
        for event in page:
            text = event["stdout"].removesuffix("\n")
            if event["kind"] == LISTED_HOST and (host := event["host"]):
                listing.hosts[host] = [group for group in text.removeprefix(f"{host}\t").split(",") if group]
            elif event["kind"] == LISTED_PLAYBOOK:
                listing.playbooks.append(text)
            elif event["kind"] == UNMATCHED_PATTERN:
                listing.unmatched_patterns.append(text.removeprefix(UNMATCHED_PREFIX))
        after = page[-1]["number"]
    return listing
