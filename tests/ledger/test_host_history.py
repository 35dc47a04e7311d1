"""What real playbooks leave in a host's history and in a fact cache."""

import json

import pytest

from tests.support.marked import play
from tests.support.plays import say, shell
from tests.support.workshop import plain
from troupe_core.ledger import archives, history
from troupe_core.protocol.history import EntryQuery, HostQuery
from troupe_core.protocol.inputs import Inputs

HOSTS = "".join(
    f"{name} ansible_connection=local ansible_python_interpreter={{{{ansible_playbook_python}}}}\n" for name in "ab"
)
SECRET = {"inputs": Inputs(secrets={"pin": {"pin": b'se"cret-word'}}), "varsFrom": [{"secretRef": {"name": "pin"}}]}


@pytest.fixture
def archive(shop):
    return shop.loop.run(shop.books.archive())


def entry(shop, archive, job, host="a"):
    shop.loop.run(archives.file_ended(shop.books.db))
    return next(
        one
        for one in shop.loop.run(history.entries(shop.books.db, archive, EntryQuery(host=host)))
        if one["uid"] == job.uid
    )


def test_changed_and_failed_tasks_are_kept_with_their_place_and_diff_and_no_secret(shop, bench, archive, tmp_path):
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
    job = bench.run(
        play("all", {"import_tasks": "tasks/all.yml"}),
        files={"hosts": HOSTS, "tasks/all.yml": tasks},
        diff=True,
        **SECRET,
    )
    written, hidden, failed = (found := entry(shop, archive, job))["tasks"]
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
    assert len(entry(shop, archive, job, "b")["tasks"]) == 2


def test_check_mode_of_a_job_or_a_play_is_no_change(shop, bench, archive):
    change = say("x", changed_when=True)
    for plays, more in ([play("all", change)], {"check": True}), ([play("all", change, check_mode=True)], {}):
        found = entry(shop, archive, bench.run(*plays, files={"hosts": HOSTS}, **more))
        assert (found["changed"], [task["result"] for task in found["tasks"]]) == (0, ["would change"])
    probe = bench.run(play("all", change | {"check_mode": False}), files={"hosts": HOSTS}, check=True)
    assert [entry(shop, archive, probe)[count] for count in ("changed", "would_change")] == [0, 0]


@pytest.mark.long
def test_cached_facts_are_those_of_plain_ansibles_own_cache(shop, bench, archive):
    learn = {
        "set_fact": {
            "cacheable": True,
            "kept": {"n": 2.0, "text": "{{ '{{' }} 6 * 7 }}", "of": "{{ inventory_hostname }}"},
        }
    }
    use = say("{{ kept }} {{ ansible_facts.distribution }} {{ hostvars.b.kept.of }} {{ fleeting is defined }}")
    own_cache = {"ANSIBLE_CACHE_PLUGIN": "jsonfile", "ANSIBLE_CACHE_PLUGIN_CONNECTION": str(bench.folder / "cache")}
    for plays, more in (
        (
            play("all", {"setup": {"gather_subset": "min"}}, learn, {"set_fact": {"fleeting": 1}}),
            {"slices": {"size": 1}},
        ),
        (play("all", use), {"slices": {"size": 1}}),
        (play("b", {"meta": "clear_facts"}), {}),
        (play("all", say("{{ kept is defined }}")), {}),
    ):
        job = bench.run(plays, files={"hosts": HOSTS}, factCache="fleet", **more)
        code, printed = plain(shop.projects / bench.folder.name, "-i", "hosts", "site.yml", env=own_cache)
        ours, theirs = (sorted(line for line in text.splitlines() if '"msg"' in line) for text in (job.log, printed))
        assert (job.phase, ours) == ("Succeeded", theirs) and code == 0, job.message
    assert len(ours) == 2 and "distribution" not in str(shop.sql("SELECT encode(sealed, 'escape') FROM fact"))
    shop.loop.run(archives.file_ended(shop.books.db))
    assert all(row["system"] for row in shop.loop.run(history.hosts(shop.books.db, archive, HostQuery())))
    for other in ({"factCache": "other"}, {}):
        assert (
            '"msg": true'
            not in bench.run(play("all", say("{{ kept is defined }}")), files={"hosts": HOSTS}, **other).log
        )


def test_a_secret_in_a_cached_fact_stays_masked_in_a_job_without_that_secret(bench, archive):
    bench.run(
        play("a", {"set_fact": {"cacheable": True, "login": "me:{{ pin }}"}}),
        files={"hosts": HOSTS},
        factCache="masked",
        **SECRET,
    )
    log = bench.run(play("a", say("{{ login }} {{ login | length }}")), files={"hosts": HOSTS}, factCache="masked").log
    assert "me:******** 15" in log


def test_a_slice_takes_no_cached_fact_for_one_that_another_slice_gathers_anew(bench, archive):
    gather = {"setup": {"gather_subset": "min"}}
    bench.run(play("all", gather), files={"hosts": HOSTS}, factCache="stale")
    reading = play("all", gather, say("{{ hostvars.b.ansible_facts.date_time.epoch }}"))
    assert bench.run(reading, files={"hosts": HOSTS}, factCache="stale", slices={"size": 1}).reason == "NotSliceable"


def test_a_cache_past_its_limit_fails_the_job_and_names_the_cause(shop, bench, archive, tmp_path):
    shop.sql(
        "INSERT INTO fact (archive, cache, host, sealed) VALUES (:it, 'huge', 'a', repeat('x', 13000000)::bytea)",
        it=archive,
    )
    job = bench.run(play("all", shell(f"touch {tmp_path}/ran")), files={"hosts": HOSTS}, factCache="huge")
    assert job.reason == "InputTooLarge" and "factCache" in job.message and not (tmp_path / "ran").exists()
