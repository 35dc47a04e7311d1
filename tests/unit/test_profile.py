"""Tests how `troupe get --profile` adds up the time of tasks and hosts."""

from troupe_cli.job_profile import Profile


def make_event(kind, task=None, host=None, end=0, seconds=None, attempt=1, stdout=""):
    fields = {"kind": kind, "task": task, "host": host, "seconds": seconds, "attempt": attempt, "stdout": stdout}
    return fields | {"at": f"2026-01-01T00:00:{end:02}Z", "slice": None}


def test_a_task_counts_overlapping_time_of_its_hosts_once():
    profile = Profile()
    for host, task, end, seconds in (
        ("a", "x", 2, 2),
        ("b", "x", 3, 2),
        ("c", "x", 9, 1),
        ("a", "x", 20, 5),
        ("a", "y", 21, None),
    ):
        profile.add_event(make_event("runner_on_ok", task, host, end, seconds))
    tasks, hosts = profile.summarize().values()
    assert [(one["task"], one["seconds"], one["hosts"], one["slowest"]) for one in tasks] == [
        ("x (2)", 5, 1, "a"),
        ("x", 4, 3, "a"),
    ]
    assert [(one["host"], one["seconds"], one["tasks"]) for one in hosts] == [("a", 7, 2), ("b", 2, 1), ("c", 1, 1)]


def test_a_retry_that_starts_in_a_later_play_adds_to_that_plays_task():
    profile = Profile()
    for attempt, play, end, seconds in ((1, "db", 1, 1), (1, "web", 7, 6), (2, "web", 20, 2)):
        profile.add_event(make_event("playbook_on_play_start", attempt=attempt, stdout=f"\nPLAY [{play}] ***\n"))
        profile.add_event(make_event("playbook_on_task_start", "x", attempt=attempt))
        profile.add_event(make_event("runner_on_ok", "x", "a", end, seconds, attempt))
    assert [(one["task"], one["seconds"]) for one in profile.summarize()["tasks"]] == [("x (2)", 8), ("x", 1)]
