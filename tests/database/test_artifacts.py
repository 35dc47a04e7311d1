"""The files that a playbook leaves in `troupe_artifacts` are stored with its Job's output, and kept as long."""

import asyncio
import base64
import gzip
import hashlib
import random

import pytest
from pydantic import ValidationError

from tests.support.database import MEBI, lines, output, with_database
from tests.support.marked import RETRY, mark, play
from tests.support.plays import local_hosts, playbook, shell, vaulted
from troupe_core.database import archives, artifacts, disk_space, logs
from troupe_core.protocol import link
from troupe_core.protocol.inputs import Inputs
from troupe_core.protocol.link import ARTIFACT_PART_BYTES, ArtifactPart, Event, Progress

LARGE = random.Random(1).randbytes(2 * MEBI + 1)


def parts(name, content, /, **changes):
    """Returns the events in which a run sends a file."""
    file = {"name": name, "size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
    found = []
    for start in range(0, len(content) or 1, ARTIFACT_PART_BYTES):
        encoded = base64.b64encode(content[start : start + ARTIFACT_PART_BYTES]).decode()
        part = ArtifactPart(**file | {"start": start, "content": encoded} | changes)
        found.append(Event(kind="progress", at=0, progress=Progress(artifact=part)))
    return found


async def read_all(db, uid):
    """Returns the content of each of a Job's artifacts, by its path."""
    job, found = (await logs.load_head(db, uid)).id, {}
    for artifact in await artifacts.list_artifacts(db, job):
        content = b""
        while len(content) < artifact["size"]:
            page = await artifacts.read_page(db, job, [artifact["number"]], len(content))
            content += base64.b64decode(page[artifact["number"]])
        assert hashlib.sha256(content).hexdigest() == artifact["sha256"]
        found[artifact["path"]] = content
    return found


def stored(harness, job):
    return harness.loop.run(read_all(harness.db_harness.db, job.uid))


def in_folder(script, **task):
    return shell("cd {{ troupe_artifacts }} && " + script, delegate_to="localhost", **task)


def test_a_failed_run_stores_its_files_and_withholds_those_with_secrets_that_it_has_learned(harness, tmp_path):
    (tmp_path / "large").write_bytes(LARGE[: ARTIFACT_PART_BYTES + 1])
    tasks = (
        in_folder(f"mkdir logs; cp {tmp_path}/large logs/; touch $TROUPE_ARTIFACTS/empty; ln -s {tmp_path}/large link"),
        in_folder("echo {{ given }} >given.txt; echo {{ learned }} | gzip >learned.gz; echo x >../outside"),
        {"fail": {}},
    )
    spec = {"playbook": playbook(*tasks), "inventory": local_hosts("a"), "varsFrom": [{"secretRef": {"name": "vars"}}]}
    spec |= {"varsYaml": "learned: !vault |\n  " + vaulted(tmp_path, "from-the-vault").replace("\n", "\n  ")}
    spec |= {"credentials": {"vaultSecretRefs": [{"name": "vault"}]}}
    secrets = {"vars": {"given": b"from-a-secret"}, "vault": {"password": b"vault-password"}}
    job = harness.run(spec, Inputs(secrets=secrets))
    assert job.reason == "TaskFailed", job.log
    assert stored(harness, job) == {"empty": b"", "logs/large": LARGE[: ARTIFACT_PART_BYTES + 1]}
    assert job.log.splitlines()[-4:] == [
        "[artifact 'link' refused: it is a symbolic link]",
        "[artifact 'given.txt' withheld: it contains one of the Job's secrets]",
        "[artifact 'learned.gz' withheld: it contains one of the Job's secrets]",
        "[the playbook left 2 artifacts]",
    ]


def test_an_aborted_run_stores_its_files(harness, tmp_path):
    task = in_folder(f"echo so far >report; touch {tmp_path}/written; sleep 1000")
    spec = {"playbook": playbook(task), "inventory": local_hosts("a")}
    job = harness.run(spec, abort_when=(tmp_path / "written").exists)
    assert (job.phase, stored(harness, job)) == ("Aborted", {"report": b"so far\n"})


@pytest.mark.endurance
def test_a_run_that_times_out_stores_its_files(harness):
    spec = {"playbook": playbook(in_folder("echo so far >report; sleep 1000")), "inventory": local_hosts("a")}
    job = harness.run(spec | {"timeoutSeconds": 40})
    assert (job.reason, stored(harness, job)) == ("TimedOut", {"report": b"so far\n"})


def test_slices_and_retries_continue_from_earlier_files_and_lose_none(playbook_runner):
    prepare = in_folder("mkdir hosts; echo header >report.csv; echo same >notes; echo same | gzip -n >notes.gz")
    record = in_folder("echo {{ inventory_hostname }} | tee hosts/{{ inventory_hostname }} >>report.csv", throttle=1)
    # A file that is too large to pass on does not prevent the retry.
    large = in_folder("head -c 5000000 /dev/zero >dump", when="inventory_hostname == 'c'")
    plays = play("localhost", prepare), play("web", record, large, mark("check", transient="c"))
    job = playbook_runner.run(*plays, slices={"size": 2}, fixed_after=3, **RETRY)
    assert job.phase == "Succeeded", job.message + job.log
    files = stored(playbook_runner.harness, job)
    assert gzip.decompress(files.pop("notes.gz")) == b"same\n"
    assert sorted(files.pop("report.slice-1.csv").split()) == [b"a", b"b", b"header"]
    assert files == {
        "dump": bytes(5_000_000),
        "notes": b"same\n",
        "report.slice-0.csv": b"header\n",
        "report.slice-2.attempt-1.csv": b"header\nc\n",
        "report.slice-2.csv": b"header\nc\nc\n",
    } | {f"hosts/{host}": f"{host}\n".encode() for host in "abc"}


@pytest.mark.endurance
def test_slices_are_refused_if_a_later_play_on_localhost_would_lack_their_files(playbook_runner):
    record = in_folder("echo {{ inventory_hostname }} >{{ inventory_hostname }}.txt")
    plays = play("web", record), play("localhost", in_folder("cat *.txt >all"))
    job = playbook_runner.run(*plays, slices={"size": 2})
    assert job.reason == "NotSliceable" and "would lack the files" in job.message


@pytest.mark.long
def test_a_retry_does_not_store_a_file_that_was_withheld_for_a_secret_that_only_the_first_attempt_knew(
    playbook_runner, tmp_path
):
    files = {"vault.txt": vaulted(tmp_path, "from-the-vault")}
    write = "echo {{ lookup('unvault', 'vault.txt') }} | tee plain | gzip >packed.gz"
    plays = [play("web", in_folder(write, when="inventory_hostname == 'a'"), mark("check", transient="b"))]
    inputs = Inputs(secrets={"vault": {"password": b"vault-password"}})
    credentials = {"vaultSecretRefs": [{"name": "vault"}]}
    job = playbook_runner.run(*plays, files=files, inputs=inputs, credentials=credentials, **RETRY)
    assert (job.phase, job.attempts, stored(playbook_runner.harness, job)) == ("Succeeded", 2, {}), job.log


@pytest.mark.endurance
def test_a_rerun_sums_up_the_files_of_all_hosts_as_one_whole_run_would(playbook_runner):
    record = in_folder("echo {{ inventory_hostname }} >{{ inventory_hostname }}.txt")
    summary = play("web", in_folder("cat *.txt >all", throttle=1))
    first = playbook_runner.run(play("web", mark("check", transient="b"), record), summary)
    rerun = playbook_runner.harness.rerun_failed(first)
    assert stored(playbook_runner.harness, first)["all"] == b"a\nc\n"
    assert stored(playbook_runner.harness, rerun) == {"all": b"a\nb\nc\n"} | {
        f"{host}.txt": f"{host}\n".encode() for host in "abc"
    }


@with_database
async def test_a_repeated_part_is_stored_once_and_a_file_with_a_lost_part_is_not_listed(db_harness):
    replica, (_, uid) = await db_harness.replica(), await db_harness.submit()
    run, events = await replica.claim(), parts("whole", LARGE) + parts("torn", LARGE[:MEBI])
    await replica.append(run, 1, events[:3])
    assert await read_all(db_harness.db, uid) == {}
    await replica.append(run, 1, events[:6])
    await replica.append(run, 8, events[7:])
    assert await read_all(db_harness.db, uid) == {"whole": LARGE}
    assert await output(db_harness, uid) == "[1 events are missing here: the database lost them]\n"


@with_database
async def test_a_page_has_the_rest_of_one_file_and_the_next_files_that_fit_whole(db_harness):
    replica, (job, _) = await db_harness.replica(), await db_harness.submit()
    files = {"a": LARGE, "b": b"unwanted", "c": b"small", "d": LARGE[:1_950_000]}
    await replica.append(await replica.claim(), 1, [part for file in files.items() for part in parts(*file)])
    for start, expected in ((0, {1: LARGE[:2_000_000]}), (2_000_000, {1: LARGE[2_000_000:], 3: b"small"})):
        page = await artifacts.read_page(db_harness.db, job, [1, 3, 4], start)
        assert {number: base64.b64decode(content) for number, content in page.items()} == expected


@with_database
async def test_the_database_applies_the_limits_whatever_a_socket_sends(db_harness):
    replica = await db_harness.replica(link=await db_harness.socket(output_bytes=MEBI))
    _, uid = await db_harness.submit()
    run, sent = await replica.claim(), 0

    async def send(events):
        nonlocal sent
        await replica.append(run, sent + 1, events)
        sent += len(events)

    await send(parts("fits", LARGE[:600_000]) + parts("too much", LARGE[:600_000]))
    await send(parts("huge", LARGE[:ARTIFACT_PART_BYTES], size=link.MAX_ARTIFACTS_BYTES))
    await db_harness.db.rows("UPDATE feed SET artifact_count = :count", count=link.MAX_ARTIFACTS - 1)
    await send(parts("last", b"x") + parts("too many", b"x") + lines("the output goes on\n"))
    await db_harness.db.rows("UPDATE feed SET artifact_count = 2")
    await db_harness.db.rows("UPDATE job SET mode = 'preview'")
    await send(parts("of a preview", b"x"))
    assert await read_all(db_harness.db, uid) == {"fits": LARGE[:600_000], "last": b"x"}
    assert (await output(db_harness, uid)).splitlines() == [
        "[artifact 'too much' refused: the output and artifacts of a Job may total 1Mi (SOCKET_OUTPUT_SIZE)]",
        "[artifact 'huge' refused: the artifacts of a Job may total 100Mi]",
        "the output goes on",
        "[artifact 'too many' refused: a Job may have 5000 artifacts]",
    ]
    for wrong in ({"name": "../up"}, {"name": "/etc/x"}, {"name": "a\\b"}, {"size": 2}, {"size": 0}, {"start": 2}):
        with pytest.raises(ValidationError):
            parts("name", b"x", **wrong)


@with_database
async def test_artifacts_count_towards_the_archive_and_go_when_the_output_does(db_harness):
    db, archive, replica = db_harness.db, await db_harness.archive(), await db_harness.replica()
    jobs = []
    for _ in range(4):
        jobs.append(await db_harness.submit())
        await replica.append(run := await replica.claim(), 1, events := parts("report", LARGE[:MEBI]))
        await replica.finish(run, events=len(events))
    await archives.archive_finished_jobs(db)
    (dropped, _), (_, purged), (pruned, _), (kept, kept_uid) = jobs
    await db.rows("UPDATE job SET deleted_at = now() WHERE id <> :kept", kept=kept)
    assert (await archives.measure_archive(db, archive))[0] // MEBI == 4
    assert [one.output_bytes // MEBI for one in await archives.list_oldest_output(db)] == [1, 1, 1]

    await archives.drop_output(db, dropped, "no room")
    await archives.purge(db, "a", purged)
    await db.rows("UPDATE job SET deleted_at = now() - interval '20 years' WHERE id = :job", job=pruned)
    await db.call("prune_jobs", keep="1 day")
    assert await db.column("SELECT job_id FROM artifact UNION SELECT job_id FROM artifact_piece") == [kept]
    assert (await archives.measure_archive(db, archive))[0] // MEBI == 1
    # VACUUM frees nothing while an older transaction is open, as one in another test may be.
    async with asyncio.timeout(120):
        while await db.value("SELECT pg_relation_size('artifact_piece')") > 1.2 * MEBI:
            await disk_space.shrink_tables(db)
    assert await read_all(db, kept_uid) == {"report": LARGE[:MEBI]}
