"""Tests the export for auditors, from the database through the operator's reader to the CSV, and `history --host`."""

import asyncio
import csv
import io
import json
import secrets
import subprocess
from datetime import UTC, datetime
from uuid import uuid4

import pytest

from hack.kubernetes import ROOT
from hack.postgres import create_database, tool
from tests.support.database import DatabaseHarness, new_job, with_database
from tests.support.exports import LocalArchive
from troupe_core import ABORTED_BY, API_VERSION, CREATED_BY, TEMPLATE_LABEL
from troupe_core.api.job import Job
from troupe_core.client.history_export import export_csv
from troupe_core.database import history, history_export, jobs, verified_names
from troupe_core.protocol.history import EntryQuery

NOON = "2026-01-01T12:00:00Z"


async def export(archive, **query):
    text = "".join([piece async for piece in export_csv([archive], query)])
    return [*csv.DictReader(io.StringIO(text, newline=""))]


async def add_job(db, name, hosts=(), *, launch=None, labels=None, annotations=None, has_run=True, **spec):
    """Stores a Job that has just ended, and is not archived yet. `hosts` maps each host to its result."""
    body = new_job(**spec).body
    owners = [{"apiVersion": API_VERSION, "kind": "Launch", "name": "go", "uid": launch}] if launch else []
    body["metadata"] |= {"name": name, "ownerReferences": owners, "labels": labels or {}}
    body["metadata"] |= {
        "annotations": {CREATED_BY: "sam"} | (annotations or {}),
        "creationTimestamp": datetime.now(UTC),
    }
    row = await jobs.ensure_row(db, job := Job(body))
    if not has_run:
        return job
    query = "UPDATE job SET queued_at = now(), started_at = now(), finished_at = now(), ending = 'Succeeded'"
    await db.rows(f"{query}, revision = :revision WHERE id = :id", id=row.id, revision=f"commit-of-{name}")
    query = (
        "INSERT INTO host_result (job_id, host, slice, result) SELECT :id, key, 0, value FROM json_each_text(:hosts)"
    )
    await db.rows(query, id=row.id, hosts=json.dumps(dict(hosts)))
    return job


async def add_launch(db, uid, steps, namespace="a", **spec):
    query = """
        INSERT INTO launch (uid, namespace, name, salt, template, created_by, phase, finished_at, about, progress)
        VALUES (:uid, :namespace, 'go', '', 'release', 'sam', 'Failed', now(), :about, :progress)
    """
    about, progress = json.dumps({"metadata": {}, "spec": spec}), json.dumps({"phase": "Failed", "steps": steps})
    await db.rows(query, uid=uid, namespace=namespace, about=about, progress=progress)


def approval(*names, count=1):
    request = {"count": count, "openTime": NOON, "deadline": NOON, "approvedBy": names}
    return {"approval": request, "completionTime": NOON}


def ran(job, *after):
    return {"template": "t", "uid": job.uid, "startTime": NOON, "after": [{"step": name} for name in after]}


@with_database
async def test_each_step_names_the_approvals_that_let_it_run_and_a_host_lists_the_launch_once(db_harness):
    db, uid, archive = db_harness.db, str(uuid4()), await LocalArchive.open(db_harness)
    first = await add_job(db, "first", {"a": "failed", "b": "untouched"}, launch=uid)
    plain = await add_job(db, "plain", {"a": "ok"})
    preview = {"labels": {"troupe.run/preview": "true"}, "check": True}
    await add_job(db, "preview", {"a": "ok", "c": "ok"}, launch=uid, **preview)
    second = await add_job(db, "second", {"a": "ok", "b": "ok"}, launch=uid)
    steps = [
        {"name": "kept", "resumedFrom": "earlier", **approval("old")},
        {"name": "first", **ran(first)},
        {"name": "gate", **approval("ann")},
        {"name": "second", **ran(second, "first", "gate"), **approval("bo")},
        {"name": "second.continue", "pauseOf": "second", **approval("cy")},
        {"name": "more.gate", "parent": "more", "reason": "Rejected", **approval("di", count=2)},
    ]
    decisions = [{"step": "more.gate", "by": "ed", "approve": False, "comment": "=no\nway"}]
    decisions += [{"step": "first", "by": "uncounted", "approve": True}]
    await add_launch(db, uid, steps, decisions=decisions, overrideWindows=True)

    rows = {row["name"]: row for row in await export(archive)}
    assert [(name, row["step"], row["approved_by"]) for name, row in rows.items()] == [
        ("first", "first", ""),
        ("plain", "", ""),
        ("preview", "", ""),
        ("second", "second", "ann, bo, cy"),
        ("go", "", "ann, bo, cy, di"),
    ]
    assert [row["continued_by"] for row in rows.values()] == ["", "", "", "cy", "cy"]
    columns = "rejected_by", "overridden_by", "host_names", "untouched_host_names", "hosts"
    assert [rows["go"][name] for name in columns] == ["ed", "sam", "a, b", "c", "3"]
    assert rows["go"]["decisions"].endswith("more.gate: approved by di, more.gate: rejected by ed (=no way)")

    async def list_one_by_one(**filters):
        found, cursor = [], {}
        while page := await history.list_entries(
            db, archive.id, EntryQuery(host="a", by_launch=True, most=1, **filters, **cursor)
        ):
            found, cursor = found + page, {"before": page[0]["ended"], "before_uid": page[0]["uid"]}
        return found

    launch, job = await list_one_by_one()
    assert (launch["uid"], launch["result"], launch["approved_by"]) == (uid, "failed", ["ann", "bo", "cy"])
    assert (launch["revision"], job["uid"]) == ("commit-of-first commit-of-second", plain.uid)
    assert [(one["uid"], one["approved_by"]) for one in await list_one_by_one(failed=True)] == [(uid, [])]
    [on_b] = await history.list_entries(db, archive.id, EntryQuery(host="b", by_launch=True))
    assert on_b["result"] == "ok"


@with_database
async def test_a_name_is_verified_only_if_the_policy_was_in_force_and_a_claimed_launch_is_not_shown(db_harness):
    db, archive = db_harness.db, await LocalArchive.open(db_harness)
    await verified_names.record_check(db, "a", is_in_force=False)
    await add_job(db, "older")
    await db.rows("UPDATE job SET created_at = (SELECT since - interval '1 second' FROM verified_period)")
    await add_job(db, "before")
    await verified_names.record_check(db, "a", is_in_force=True)
    await add_job(db, "during")
    for namespace in "ab":
        await add_launch(db, uid := str(uuid4()), [{"name": "gate", **approval("ann")}], namespace)
        claim = {"launch": uid, "annotations": {TEMPLATE_LABEL: "t"}, "has_run": False}
        await jobs.refuse(db, (await add_job(db, "claim", **claim)).uid, "NotAStep", "no", from_queue=False)
    rows = [row for row in await export(archive) if row["kind"] == "job"]
    assert [row["names_verified"] for row in rows] == ["", "False", "True", "True", "True"]
    assert {(row["launch"], row["template"], row["approved_by"]) for row in rows} == {("", "", "")}

    archive.cluster.has_policy = False
    await add_job(db, "after")
    assert (await export(archive, name="after"))[0]["names_verified"] == "False"


@with_database
async def test_aborts_and_overrides_are_exported_with_their_user_or_as_unknown(db_harness):
    db, archive = db_harness.db, await LocalArchive.open(db_harness)
    named = await add_job(db, "named", annotations={ABORTED_BY: "=ann"}, has_run=False, overrideWindows=True)
    await jobs.abort(db, named.uid, named.abort_message)
    anonymous = {"annotations": {CREATED_BY: "", ABORTED_BY: "preset"}, "has_run": False, "overrideWindows": True}
    await jobs.mark_deleted(db, (await add_job(db, "deleted", **anonymous)).uid)
    assert [(row["aborted_by"], row["overridden_by"], row["deleted"]) for row in await export(archive)] == [
        ("'=ann", "sam", "False"),
        ("(unknown)", "(unknown)", "True"),
    ]


@with_database
async def test_the_export_is_whole_across_pages_and_equal_times_and_cuts_no_host_list(db_harness):
    db, archive = db_harness.db, await LocalArchive.open(db_harness)
    hosts = [f"wéb-{number:04}.example.com" for number in range(2000)]
    await add_job(db, "large", dict.fromkeys(hosts, "ok") | {"-x;=1": "untouched"})
    for number in range(4):
        await add_job(db, f"job-{number}")
        await add_launch(db, str(uuid4()), [])
    await db.rows("UPDATE job SET finished_at = (SELECT max(finished_at) FROM launch) WHERE name <> 'large'")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(history_export, "PAGE_ROWS", 2)
        rows = await export(archive)
    large, others = rows[:3], rows[3:]
    assert len({row["uid"] for row in others}) == len(others) == 8
    assert "".join(row["host_names"] for row in large).split(", ") == hosts
    assert [(row["part"], row["hosts"], row["untouched_host_names"]) for row in large] == [
        ("1", "2001", "'-x;'=1"),
        ("2", "", ""),
        ("3", "", ""),
    ]
    assert max(len(cell) for row in rows for cell in row.values()) < 32_767
    assert len(await export(archive, until=others[0]["ended"])) == 3


@pytest.mark.parametrize("version", ["0001", pytest.param("0007", marks=pytest.mark.endurance), "0010"])
def test_what_an_earlier_release_stored_is_exported_without_vouching_for_its_names(postgres_url, version):
    url = create_database(postgres_url, f"dump_{secrets.token_hex(4)}")
    load = [tool("psql"), "--quiet", "--set=ON_ERROR_STOP=1", f"--file={ROOT}/tests/fixtures/databases/{version}.sql"]
    subprocess.run([*load, url], check=True, stdout=subprocess.DEVNULL)

    async def check():
        db_harness = await DatabaseHarness(None, url=url).open()
        await db_harness.db.rows("UPDATE job SET created_at = least(created_at, now() - interval '1 hour')")
        rows = await export(await LocalArchive.open(db_harness))
        finished = await db_harness.db.column("SELECT uid::text FROM job WHERE finished_at IS NOT NULL")
        await db_harness.db.close()
        assert {row["uid"] for row in rows} == {*finished} and any(row["host_names"] for row in rows)
        assert {row["names_verified"] for row in rows} == {""}

    asyncio.run(check())
