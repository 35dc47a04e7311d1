"""Runs real playbooks, and checks what they leave in a host's history and in a fact cache.

`playbook_runner.run` runs a Job to its end. `harness` is the replica and the database behind it, shared by all tests here.
"""

import json

import psycopg
import pytest

from tests.support.job_harness import plain
from tests.support.marked import play
from tests.support.plays import say, shell
from troupe_core.database import archives, history
from troupe_core.protocol.history import EntryQuery, HostQuery
from troupe_core.protocol.inputs import Inputs

HOSTS = "".join(
    f"{name} ansible_connection=local ansible_python_interpreter={{{{ansible_playbook_python}}}}\n" for name in "ab"
)
SECRET = {"inputs": Inputs(secrets={"pin": {"pin": b'se"cret-word'}}), "varsFrom": [{"secretRef": {"name": "pin"}}]}


@pytest.fixture
def archive(harness):
    return harness.loop.run(harness.db_harness.archive())


def history_entry(harness, archive, job, host="a"):
    """Archives the Job, and returns what `troupe history --host` has for it."""
    harness.loop.run(archives.archive_finished_jobs(harness.db_harness.db))
    return next(
        one
        for one in harness.loop.run(history.list_entries(harness.db_harness.db, archive, EntryQuery(host=host)))
        if one["uid"] == job.uid
    )


def test_changed_and_failed_tasks_are_kept_with_file_line_and_diff_and_with_secrets_masked(
    harness, playbook_runner, archive, tmp_path
):
    tasks = f"""
- name: write {{{{ pin }}}}
  copy: {{content: "{{{{ item }}}} {{{{ pin }}}}\\n", dest: "{tmp_path}/{{{{ inventory_hostname }}}}{{{{ item }}}}"}}
  loop: [1, 2]
- copy: {{content: hidden words, dest: "{tmp_path}/{{{{ inventory_hostname }}}}3"}}
  no_log: true
- debug:
- fail:
  ignore_errors: true
- fail: {{msg: broken}}
  when: inventory_hostname == 'a'
"""
    job = playbook_runner.run(
        play("all", {"import_tasks": "tasks/all.yml"}),
        files={"hosts": HOSTS, "tasks/all.yml": tasks},
        diff=True,
        **SECRET,
    )
    written, hidden, failed = (found := history_entry(harness, archive, job))["tasks"]
    assert [(one["result"], one["module"], one["file"], one["line"]) for one in found["tasks"]] == [
        ("changed", "copy", "tasks/all.yml", 2),
        ("changed", "copy", "tasks/all.yml", 5),
        ("failed", "fail", "tasks/all.yml", 10),
    ]
    assert (
        written["diff"].count("+1 ********") == written["diff"].count("+2 ********") == 1
        and f"{tmp_path}/b" not in written["diff"]
    )
    assert (hidden["diff"], failed["diff"], found["message"]) == (None, None, "broken")
    assert "cret-word" not in json.dumps(found) and "hidden words" not in json.dumps(found)
    assert len(history_entry(harness, archive, job, "b")["tasks"]) == 2


def test_a_change_in_a_job_or_play_in_check_mode_is_only_a_prediction(harness, playbook_runner, archive):
    change = say("x", changed_when=True)
    for plays, more in ([play("all", change)], {"check": True}), ([play("all", change, check_mode=True)], {}):
        found = history_entry(harness, archive, playbook_runner.run(*plays, files={"hosts": HOSTS}, **more))
        assert (found["changed"], [task["result"] for task in found["tasks"]]) == (0, ["would change"])
    probe = playbook_runner.run(play("all", change | {"check_mode": False}), files={"hosts": HOSTS}, check=True)
    assert [history_entry(harness, archive, probe)[count] for count in ("changed", "would_change")] == [0, 0]


def test_a_task_that_changes_something_and_then_fails_is_a_change(harness, playbook_runner, archive):
    loop = {"name": "loop", "raw": "{{ item }}", "loop": ["true", "true", "false"]}
    cases = {
        "rescued": ({"block": [loop], "rescue": [say("never mind")]}, ["changed"]),
        "ignored": (loop | {"ignore_errors": True}, ["changed"]),
        "failed": (loop, ["changed", "failed"]),
        "twice": ({"block": [loop | {"loop": ["true"]}] * 2}, ["changed", "changed"]),
        "failed_when": (say("x", changed_when=True, failed_when=True), ["changed", "failed"]),
        "unchanged": (loop | {"changed_when": False}, ["failed"]),
        "command": (shell("false"), ["failed"]),
    }
    tasks = (task | {"when": f"inventory_hostname == '{host}'"} for host, (task, _) in cases.items())
    inventory = "".join(f"{host} ansible_connection=local\n" for host in cases)
    job = playbook_runner.run(play("all", *tasks), files={"hosts": inventory})
    assert {
        host: [task["result"] for task in history_entry(harness, archive, job, host)["tasks"]] for host in cases
    } == {host: results for host, (_, results) in cases.items()}
    listed = harness.loop.run(history.list_hosts(harness.db_harness.db, archive, HostQuery()))
    changed = {row["host"] for row in listed if row["last_change"]} & cases.keys()
    assert (
        changed == cases.keys() - {"unchanged", "command"}
        and history_entry(harness, archive, job, "failed")["changed"] == 5
    )


def test_an_interrupted_loop_is_a_change_and_one_that_fails_in_check_mode_is_drift(
    harness, playbook_runner, archive, tmp_path
):
    inventory = {"hosts": "cut ansible_connection=local\n"}
    loop = shell("{{ item }}", loop=["true", "sleep 600"])
    spec = playbook_runner.spec(play("all", loop), files=inventory)
    stored = "SELECT 1 FROM event JOIN job ON id = job_id WHERE kind = 'runner_item_on_ok' AND finished_at IS NULL"
    with psycopg.connect(harness.db_harness.database_url, autocommit=True) as connection:
        job = harness.run(spec, abort_when=lambda: connection.execute(stored).fetchone())
    assert (job.phase, history_entry(harness, archive, job, "cut")["changed"]) == ("Aborted", 1)

    loop = say("x", loop=[1, 2], changed_when="item == 1", failed_when="item == 2")
    job = playbook_runner.run(
        play("all", {"block": [loop], "rescue": [say("never mind")]}), files=inventory, check=True
    )
    assert [history_entry(harness, archive, job, "cut")[count] for count in ("changed", "would_change")] == [0, 1]


@pytest.mark.long
def test_cached_facts_match_those_of_ansibles_jsonfile_cache(harness, playbook_runner, archive):
    set_facts = {
        "set_fact": {
            "cacheable": True,
            "kept": {"n": 2.0, "text": "{{ '{{' }} 6 * 7 }}", "of": "{{ inventory_hostname }}"},
        }
    }
    use_facts = say("{{ kept }} {{ ansible_facts.distribution }} {{ hostvars.b.kept.of }} {{ uncached is defined }}")
    own_cache = {
        "ANSIBLE_CACHE_PLUGIN": "jsonfile",
        "ANSIBLE_CACHE_PLUGIN_CONNECTION": str(playbook_runner.folder / "cache"),
    }
    for plays, more in (
        (
            play("all", {"setup": {"gather_subset": "min"}}, set_facts, {"set_fact": {"uncached": 1}}),
            {"slices": {"size": 1}},
        ),
        (play("all", use_facts), {"slices": {"size": 1}}),
        (play("b", {"meta": "clear_facts"}), {}),
        (play("all", say("{{ kept is defined }}")), {}),
    ):
        job = playbook_runner.run(plays, files={"hosts": HOSTS}, factCache="fleet", **more)
        code, printed = plain(harness.projects / playbook_runner.folder.name, "-i", "hosts", "site.yml", env=own_cache)
        ours, theirs = (sorted(line for line in text.splitlines() if '"msg"' in line) for text in (job.log, printed))
        assert (job.phase, ours) == ("Succeeded", theirs) and code == 0, job.message
    assert len(ours) == 2 and "distribution" not in str(harness.sql("SELECT encode(sealed, 'escape') FROM fact"))
    harness.loop.run(archives.archive_finished_jobs(harness.db_harness.db))
    systems = {
        row["host"]: row["system"]
        for row in harness.loop.run(history.list_hosts(harness.db_harness.db, archive, HostQuery()))
    }
    assert systems["a"] and systems["b"]
    for other in ({"factCache": "other"}, {}):
        assert (
            '"msg": true'
            not in playbook_runner.run(play("all", say("{{ kept is defined }}")), files={"hosts": HOSTS}, **other).log
        )


def test_a_secret_in_a_cached_fact_stays_masked_in_a_job_without_that_secret(playbook_runner, archive):
    playbook_runner.run(
        play("a", {"set_fact": {"cacheable": True, "login": "me:{{ pin }}"}}),
        files={"hosts": HOSTS},
        factCache="masked",
        **SECRET,
    )
    log = playbook_runner.run(
        play("a", say("{{ login }} {{ login | length }}")), files={"hosts": HOSTS}, factCache="masked"
    ).log
    assert "me:******** 15" in log


def test_a_slice_fails_rather_than_read_a_cached_fact_that_another_slice_gathers_again(playbook_runner, archive):
    gather = {"setup": {"gather_subset": ["!all", "!min", "date_time"]}}
    playbook_runner.run(play("all", gather), files={"hosts": HOSTS}, factCache="stale")
    reading = play("all", gather, say("{{ hostvars.b.ansible_facts.date_time.epoch }}"))
    assert (
        playbook_runner.run(reading, files={"hosts": HOSTS}, factCache="stale", slices={"size": 1}).reason
        == "NotSliceable"
    )


def test_a_cache_past_its_limit_fails_the_job_and_names_the_cause(harness, playbook_runner, archive, tmp_path):
    harness.sql(
        "INSERT INTO fact (archive, cache, host, sealed) VALUES (:it, 'huge', 'a', repeat('x', 13000000)::bytea)",
        it=archive,
    )
    job = playbook_runner.run(play("all", shell(f"touch {tmp_path}/ran")), files={"hosts": HOSTS}, factCache="huge")
    assert job.reason == "InputTooLarge" and "factCache" in job.message and not (tmp_path / "ran").exists()
