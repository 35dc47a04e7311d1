"""If the database permanently refuses an event or a result, the RTE sends a substitute that says so.

Otherwise the RTE, which runs Ansible and keeps its output in a spool on disk, would retry for ever and never free the slot.
"""

import re
import tempfile
from pathlib import Path

from tests.support.database import lines, output, phase, with_database
from troupe_core.database import jobs
from troupe_rte.output.outcome import ended
from troupe_rte.output.spool import RunSpool, Spool


async def deliver_through_spool(db_harness, events, outcome, before_delivery=None):
    """Claim a run, write its events and result to a spool, deliver them, and return the job's uid."""
    (_, uid), replica = await db_harness.submit(), await db_harness.replica()
    run = await replica.claim()
    with tempfile.TemporaryDirectory() as folder:
        spool = RunSpool(room := Spool(Path(folder), 2**20), run.run, replica.incarnation)
        await spool.write(events, db_harness.link)
        spool.close(outcome)
        if before_delivery:
            before_delivery(Path(folder))
        await spool.deliver(db_harness.link)
        assert room.used == 0 and not [*Path(folder).iterdir()]
    return uid


@with_database
async def test_a_refused_event_is_marked_and_the_others_are_kept(db_harness):
    events = lines(*"abcde")
    events[3].seconds = 1e-300
    uid = await deliver_through_spool(db_harness, events, ended("Succeeded", "Succeeded", ""))
    assert (
        await output(db_harness, uid)
        == "abc[an event is missing: the database refused it: numeric value out of range]\ne"
    )
    assert await phase(db_harness, uid) == ("Succeeded", None)


@with_database
async def test_a_refused_result_fails_the_job_and_says_how_it_had_ended(db_harness):
    with_nul = ended("Succeeded", "Succeeded", "").model_copy(update={"left_out": ["\0"]})
    row = await jobs.load_view(db_harness.db, await deliver_through_spool(db_harness, [], with_nul))
    assert (row.phase, row.reason) == ("Failed", "RteError")
    assert re.fullmatch(
        r"the run ended Succeeded, and the \w+ refused its result: untranslatable character", row.message
    )


@with_database
async def test_a_deleted_spool_file_is_marked_as_a_gap_in_the_output(db_harness):
    def remove(folder):
        next(folder.glob("*/*.events")).unlink()

    uid = await deliver_through_spool(db_harness, lines("a", "b"), ended("Failed", "TaskFailed", ""), remove)
    assert (
        "[2 events are missing here" in await output(db_harness, uid) and (await phase(db_harness, uid))[0] == "Failed"
    )


@with_database
async def test_a_run_that_cannot_be_read_fails_and_is_not_offered_again(db_harness):
    (_, broken), (_, intact) = await db_harness.submit(), await db_harness.submit()
    await db_harness.db.rows("UPDATE job SET spec = '{}' WHERE uid = :uid", uid=broken)
    replica = await db_harness.replica()
    assert await replica.claim() is None and await phase(db_harness, broken) == ("Failed", "RteError")
    assert str((await replica.claim()).job) == intact
