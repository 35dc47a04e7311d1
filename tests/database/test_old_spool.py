"""An RTE delivers the results in a spool folder that Troupe's first release left on disk."""

import json
import tempfile
from pathlib import Path

from tests.support.database import output, phase, with_database
from troupe_core.database import jobs
from troupe_rte.output.spool import Spool
from troupe_rte.replica.old_spool import convert_old_folders


async def deliver_old_folder(replica, **outcome):
    """Claim a run, write its folder in the first release's format, and deliver that as a starting RTE does."""
    run = await replica.claim()
    finish = {"run": str(run.run), "incarnation": str(replica.incarnation), "events": 1, "outcome": outcome}
    with tempfile.TemporaryDirectory() as spool:
        (folder := Path(spool, f"{run.run}_{replica.incarnation}")).mkdir()
        (folder / f"{1:012}.events").write_text(json.dumps([{"kind": "verbose", "at": 0, "stdout": "played\n"}]))
        (folder / "finish").write_text(json.dumps(finish))
        convert_old_folders(Path(spool))
        convert_old_folders(Path(spool))  # The RTE may restart before it has delivered the folder.
        (leftover,) = Spool(Path(spool), 2**20).reopen_undelivered()
        await leftover.deliver(replica.link)


@with_database
async def test_output_host_results_and_outputs_are_kept_and_a_retry_covers_only_the_failed_host(db_harness):
    (_, uid), replica = (
        await db_harness.submit(retry={"maxRetries": 1, "backoffSeconds": 0}),
        await db_harness.replica(),
    )
    results = [{"host": f"h{number}", "result": "ok" if number else "failed", "changed": 1} for number in range(1001)]
    await deliver_old_folder(
        replica, ending="Failed", reason="TaskFailed", message="", results=results, remaining=["h0"],
        outputs={"all": 2}, outputs_if_retried={"kept": 1},
    )  # fmt: skip
    row = await jobs.load_view(db_harness.db, uid)
    assert (row.hosts_ok, row.hosts_changed, row.failed_hosts) == (1000, 1001, ["h0"])
    assert (await output(db_harness, uid)).startswith("played\nAttempt 1 ended Failed")
    retry = await replica.claim()
    assert retry.hosts == ["h0"]
    await replica.finish(retry)
    assert [json.loads(run)[2]["values"] for run in (await jobs.load_view(db_harness.db, uid)).outputs] == [{"kept": 1}]


@with_database
async def test_a_sliced_job_whose_first_run_only_listed_the_hosts_fails_rather_than_succeeding_with_none(db_harness):
    (_, uid), replica = await db_harness.submit(slices={"size": 1}), await db_harness.replica()
    await deliver_old_folder(replica, ending="Succeeded", reason="Succeeded", message="", remaining=["a", "b"])
    assert await phase(db_harness, uid) == ("Failed", "RteError")
