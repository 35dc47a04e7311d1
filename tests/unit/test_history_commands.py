"""Tests what `troupe history` and `troupe hosts` ask the archive, and how they print its answers."""

import csv
import json
from datetime import UTC, datetime

import pytest

from tests.support.commands import refusal, rows, run
from tests.support.database import new_job, resource
from tests.support.memory_cluster import LOG
from troupe_core.api.history import History
from troupe_core.api.launch import Launch
from troupe_core.client import archive
from troupe_core.kube.client import ApiError

ENDED = "2026-01-02T03:04:05Z"
ENTRY = {"kind": "job", "name": "site", "uid": "1", "ended": ENDED, "phase": "Succeeded", "by": "sam", "template": None}
ENTRY |= {"launch": None, "mode": "apply", "playbook": "site.yml", "revision": None, "deleted": False}
ENTRY |= {"hosts": 3, "changed": 2, "would_change": 1, "failed": 0, "names_verified": True}
TASK = {
    "job": "site",
    "task": "Write\n motd",
    "result": "changed",
    "module": "copy",
    "file": "site.yml",
    "line": 4,
    "diff": "-a\n+b\n",
}
BARE_TASK = dict.fromkeys(TASK) | {"job": "site", "task": "Restart", "result": "failed"}
ON_ONE_HOST = [
    ENTRY | {"name": "check", "mode": "check", "by": None, "result": "ok", "message": "fine", "tasks": []},
    ENTRY | {"revision": "a" * 40, "result": "failed", "message": "no space", "tasks": [TASK, BARE_TASK]},
]
HOST = {"host": "web1", "last_result": "ok", "last_job": "site", "last_run": ENDED, "failures": 0, "system": "Debian"}
HOST |= dict.fromkeys(("last_job_uid", "last_reached", "last_success", "last_change", "drifted", "drift_jobs"))


@pytest.fixture
def cluster(cluster):
    cluster.add(resource(History, "default"), {"log": LOG})
    cluster.records, cluster.queries, cluster.archived = [], [], {}

    def read(part, query):
        cluster.queries.append(query)
        is_later_page = "before" in query or "after" in query
        page = [] if is_later_page else cluster.records[: int(query.get("most", 100))]
        return {part: page, "found": cluster.archived.get(query.get("name"))}

    cluster.read_log_port = read
    # The operator empties a History's requests when it has carried them out.
    cluster.after_patch = lambda body: body["spec"].clear()
    return cluster


def test_history_lists_the_oldest_first_and_tells_changes_from_predictions(cluster):
    launch = ENTRY | {"kind": "launch", "name": "go", "template": "deploy", "mode": None}
    cluster.records = [launch, ENTRY | {"mode": None, "names_verified": None}, ENTRY | {"mode": "check"}, ENTRY]
    assert rows(run(cluster, "history").stdout)[1:] == [
        [ENDED, "site", "Succeeded", "sam", "site.yml", "3", "2", "0"],
        [ENDED, "site", "Succeeded", "sam", "site.yml", "3", "1 would (check)", "0"],
        [ENDED, "site", "Succeeded", "sam", "site.yml", "3", "?", "0"],
        [ENDED, "launch/go", "Succeeded", "sam", "deploy", "3", "2", "0"],
    ]


def test_history_says_that_there_is_more_only_if_the_limit_hides_something(cluster):
    cluster.records = [ENTRY | {"name": "newest"}, ENTRY]
    limited = run(cluster, "history", "--limit", "1", "-o", "json")
    assert json.loads(limited.stdout) == cluster.records[:1] and "these are the latest 1" in limited.stderr
    assert not run(cluster, "history", "--limit", "2").stderr


def test_the_history_of_a_host_shows_its_tasks_with_their_diffs(cluster):
    cluster.records = ON_ONE_HOST
    assert run(cluster, "history", "--host", "web1").stdout.splitlines() == [
        f"{ENDED}   site   failed   by sam, site.yml, at aaaaaaaaaaaa",
        "    changed: Write motd (copy, site.yml:4)",
        "        -a",
        "        +b",
        "    failed: Restart",
        "    message: no space",
        f"{ENDED}   check   ok   site.yml, check mode",
    ]


def test_the_csv_of_a_host_has_a_row_for_each_task_and_for_a_job_without_any(cluster):
    cluster.records = ON_ONE_HOST
    table = csv.DictReader(run(cluster, "history", "--host", "web1", "-o", "csv").stdout.splitlines(keepends=True))
    found = [(row["name"], row["result"], row["task_result"]) for row in table]
    assert found == [("site", "failed", "changed"), ("site", "failed", "failed"), ("check", "ok", "")]


def test_a_launch_on_a_host_names_its_approvers_and_its_jobs_and_marks_a_name_that_nobody_checked(cluster):
    launch = {"kind": "launch", "name": "go", "approved_by": ["ann", "bo"], "revision": f"{'a' * 40} {'b' * 40}"}
    cluster.records = [ON_ONE_HOST[1] | launch | {"names_verified": False}]
    assert run(cluster, "history", "--host", "web1").stdout.splitlines()[:2] == [
        f"{ENDED}   launch/go   failed   by sam (unverified), approved by ann and bo, site.yml, at {'a' * 12} and {'b' * 12}",
        "  in the Job site:",
    ]
    table = csv.DictReader(run(cluster, "history", "--host", "web1", "-o", "csv").stdout.splitlines(keepends=True))
    assert {(row["job"], row["approved_by"], row["names_verified"]) for row in table} == {("site", "ann, bo", "False")}


def test_all_namespaces_are_merged_by_time_and_need_the_right_to_list_histories(cluster):
    for name in ("default", "unused"):
        cluster.add(resource(History, name, "b"), {"log": LOG})
    cluster.records = [ENTRY | {"name": "new", "ended": "2026-02-01T00:00:00Z"}, ENTRY]
    listed = [(row[0], row[2]) for row in rows(run(cluster, "history", "-A").stdout)[1:]]
    assert [name for _, name in listed] == ["site", "site", "new", "new"] and {one for one, _ in listed} == {"a", "b"}
    assert run(cluster, "history", "-A", "--limit", "2").stdout.count("new") == 2
    cluster.deny("list histories")
    assert "forbidden" in refusal(cluster, "history", "-A", "-o", "csv")


def test_an_export_has_no_default_limit_and_fails_loudly_if_it_is_cut_off(cluster):
    def read(part, query):
        if query.get("after") == "200":
            raise ApiError(503, "no endpoints")
        first = int(query.get("after", 0))
        return {"rows": [{"name": f"job-{first + n}"} for n in range(100)], "next": {"after": first + 100}}

    cluster.read_log_port = read
    result = run(cluster, "history", "-o", "csv")
    assert result.exit_code == 1 and "the export is incomplete" in result.stderr
    header, *lines = result.stdout.replace('"', "").splitlines()
    released = (
        "kind,name,uid,ended,phase,by,template,launch,mode,playbook,revision,hosts,changed,would_change,failed,deleted,"
    )
    assert header.startswith(released) and len(lines) == 200


def test_an_export_with_a_limit_starts_after_the_newest_entry_that_is_left_out(cluster):
    cluster.records, read_entries = [ENTRY | {"uid": "2"}, ENTRY], cluster.read_log_port
    cluster.read_log_port = lambda part, query: read_entries(part, query) | {"rows": [], "next": None}
    assert "these are the latest 1" in run(cluster, "history", "-o", "csv", "--limit", "1").stderr
    assert cluster.queries[-1].items() >= {"after": ENDED, "after_uid": "1"}.items()


def test_a_date_without_a_zone_counts_as_utc(cluster):
    assert run(cluster, "history", "--since", "2026-01-31").stderr.endswith("the namespace 'a' matches\n")
    assert cluster.queries[0]["since"] == str(datetime(2026, 1, 31, tzinfo=UTC))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--since", "2026-13-01"), "is not like 30d"),
        (("--since", "yesterday"), "is not like 30d"),
        (("-l", "a=b=c"), "-l: 'a=b=c' is not like key=value"),
        (("--host", ""), "--host is empty"),
        (("--since", "1d", "--until", "2d"), "--until must be later"),
    ],
)
def test_a_malformed_filter_is_refused_before_the_archive_is_asked(cluster, arguments, message):
    assert message in refusal(cluster, "history", *arguments) and not cluster.queries


def test_hosts_shows_repeated_failures_and_the_check_that_found_drift(cluster):
    failing = HOST | {"host": "web2", "last_result": "failed", "failures": 3, "drifted": ENDED, "drift_jobs": "nightly"}
    cluster.records = [HOST, failing]
    _, first, second = rows(run(cluster, "hosts").stdout)
    assert first[:3] + first[4:] == ["web1", "ok", "site", "-", "-", "-", "Debian"]
    assert second[1] == "failed (3 failures in a row)" and second[6].endswith(" ago, in nightly")
    assert json.loads(run(cluster, "hosts", "-o", "json").stdout) == cluster.records
    table = csv.DictReader(run(cluster, "hosts", "-o", "csv").stdout.splitlines())
    assert [(row["host"], row["failures"]) for row in table] == [("web1", "0"), ("web2", "3")]


def test_hosts_tells_an_empty_history_from_a_filter_that_matches_nothing(cluster):
    assert "no hosts in the history" in run(cluster, "hosts").stderr
    assert "matches these options" in run(cluster, "hosts", "--failing").stderr


def test_purge_keeps_a_job_that_runs_or_that_the_user_does_not_confirm(cluster):
    job = cluster.add(new_job(), {"phase": "Running"}).body
    assert "has not ended" in refusal(cluster, "history", "purge", "job")
    job["status"] = {"phase": "Failed", "completionTime": ENDED}
    assert f"Remove the Job 'job' that ended {ENDED}?" in refusal(cluster, "history", "purge", "job", typed="n\n")
    assert job in cluster.objects.values()


def test_purge_removes_a_launch_and_names_what_is_left_in_the_archive(cluster):
    launch = resource(Launch, "go", templateRef={"name": "it"}, by="sam", resumes={"name": "first"})
    body = cluster.add(launch, {"phase": "Failed", "completionTime": ENDED}).body
    cluster.archived["go"] = body | {"metadata": body["metadata"] | {"uid": "older"}}
    result = run(cluster, "history", "purge", "launch/go")
    assert result.stdout == f"launch/go purged, with the uid {launch.uid}\n"
    assert cluster.patches == [{"purge": [launch.uid]}] and body not in cluster.objects.values()
    assert "another of that name is still in the archive" in result.stderr
    assert "launch/first, which is not purged" in result.stderr


def test_clear_facts_keeps_the_requests_of_others(cluster):
    cluster.add(resource(History, "default", clearFacts=["db"]), {"log": LOG})
    assert run(cluster, "history", "clear-facts", "web").stdout == "the fact cache 'web' is empty\n"
    assert cluster.patches == [{"clearFacts": ["db", "web"]}]


def test_clear_facts_names_the_right_that_the_user_lacks(cluster):
    cluster.allows = lambda verb, plural, name: verb != "patch"
    assert "the right to patch the History" in refusal(cluster, "history", "clear-facts", "web")


def test_clear_facts_fails_if_no_operator_empties_the_cache(cluster, monkeypatch):
    monkeypatch.setattr(archive, "PURGE_SECONDS", 0)
    cluster.after_patch = lambda body: None
    result = run(cluster, "history", "clear-facts", "web")
    assert result.exit_code == 1 and "no operator has emptied the cache yet" in result.stderr
