"""Tests that a job's output is whole and in order, however a client reads it and whichever replica answers."""

import itertools
import random

import aiohttp
import pytest

from tests.support.awx_api import event, ran
from tests.support.memory_cluster import LOG
from troupe_core.kube.client import ApiError

MONITOR = "?order_by=start_line&no_truncate=True&start_line__gte="


@pytest.fixture
def job(cluster, api):
    cluster.advance(job := api.launch("deploy"), "Running", ran("deploy", "Running"))
    return job


def monitor(replica, job, line):
    """Polls once as `awx --monitor` does, and returns what it prints and the next line."""
    printed = ""
    for one in replica.get(f"{job['related']['job_events']}{MONITOR}{line}")["results"]:
        assert one["start_line"] == line
        printed, line = printed + (one["stdout"] and one["stdout"] + "\n"), one["end_line"]
    return printed.replace("\r\n", "\n"), line


def follow_next(replicas, url):
    found = []
    while url:
        page = next(replicas).get(url)
        found, url = found + page["results"], page["next"]
    return found


@pytest.mark.parametrize("seed", range(5))
def test_clients_that_poll_alternating_replicas_get_every_line_once(cluster, api, start_replica, job, seed):
    chance, replicas = random.Random(seed), itertools.cycle([api, start_replica(), start_replica()])
    cluster.events_per_page, cluster.unfinished_outputs = chance.randint(1, 6), {"deploy"}
    written = cluster.outputs["deploy"] = []
    printed, line, events = "", 0, []
    for turn in range(9):
        pieces = ["", "\n", "\n\n", "half", "ü\u2028\n", "one\ntwo\n", "\nend\nand half"]
        written += [event(chance.choice(pieces)) for _ in range(chance.randrange(9))]
        if turn == 8:
            written.append(event("no final newline"))
            cluster.unfinished_outputs = set()
        more, line = monitor(next(replicas), job, line)
        printed += more
        events += follow_next(replicas, f"{job['related']['job_events']}?page_size=3&id__gt={len(events)}")
    whole = "".join(one["stdout"] for one in written) + "\n"
    assert printed == whole == api.get(job["related"]["stdout"])
    assert [one["id"] for one in events] == list(range(1, len(events) + 1))
    assert [text for one in events if one["stdout"] for text in one["stdout"].split("\r\n")] == whole.split("\n")[:-1]
    fresh = itertools.repeat(start_replica())
    assert events == follow_next(fresh, job["related"]["job_events"])
    assert [one for one in events if one["start_line"] >= 5] == follow_next(
        fresh, f"{job['related']['job_events']}?start_line__gte=5&page_size=4"
    )


def test_a_long_output_comes_in_one_page_and_later_polls_read_only_its_end(cluster, api, job):
    cluster.outputs["deploy"] = [event(f"line {number}\n") for number in range(20_000)]
    assert monitor(api, job, 0) == ("".join(one["stdout"] for one in cluster.outputs["deploy"]), 20_000)
    cluster.calls.clear()
    cluster.outputs["deploy"].append(event("more\n"))
    assert monitor(api, job, 20_000) == ("more\n", 20_001)
    page = api.get(f"{job['related']['job_events']}?page=50")
    assert (page["count"], page["results"][0]["stdout"]) == (20_001, "line 9800") and cluster.calls["events"] <= 5


def test_formats_and_filters(cluster, api, job):
    failure = event("\x1b[0;31mfatal\x1b[0m\n", "runner_on_failed", host="web1", task="Copy", failed=True)
    cluster.outputs["deploy"], stdout = [event('say "a"\n', "troupe"), failure], job["related"]["stdout"]
    assert api.get(f"{stdout}?format=txt_download") == 'say "a"\nfatal\n'
    assert api.get(f"{stdout}?format=ansi") == 'say "a"\n' + failure["stdout"]
    assert api.get(f"{stdout}?format=json&end_line=1") == {
        "content": 'say "a"\n',
        "range": {"start": 0, "end": 1, "absolute_end": 2},
    }
    (found,) = api.get(f"{job['related']['job_events']}?failed=true&event=runner_on_failed")["results"]
    assert (found["counter"], found["event_data"]) == (2, {"host": "web1", "task": "Copy"})
    assert {
        api.call("GET", url).status for url in (f"{stdout}?format=html", f"{job['related']['job_events']}?order_by=-id")
    } == {400}


def test_a_preview_is_no_part_of_the_output(cluster, api, job):
    cluster.outputs["preview"] = [event("-password: old\n")]
    cluster.advance(
        job, "Pending", {"name": "deploy", "template": "deploy", "preview": {"job": "p", "uid": "preview", "log": LOG}}
    )
    for token in (api.token, cluster.token("boss", "deploy", verb="approve")):
        assert (
            api.get(job["related"]["stdout"], token=token) == ""
            and api.get(job["related"]["job_events"], token=token)["count"] == 0
        )
    assert monitor(api, job, 0) == ("", 0) and not cluster.calls["events"]


def test_an_outage_during_a_download_breaks_it_instead_of_shortening_it(cluster, api, job):
    def fail_on_second_page(_):
        cluster.answers["GET", "/events"] = ApiError(503, "no endpoints")
        return {"events": [event("one\n", number=1)], "next": 1, "last": 2, "final": True}

    cluster.answers["GET", "/events"] = fail_on_second_page
    with pytest.raises(aiohttp.ClientError):
        api.call("GET", job["related"]["stdout"])
    assert api.call("GET", job["related"]["stdout"]).status == 503
