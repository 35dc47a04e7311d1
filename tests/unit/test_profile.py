"""`troupe get --profile`."""

from troupe_cli.profiling import Profile


def test_a_task_takes_the_time_during_which_any_host_was_in_it():
    profile = Profile()
    for host, task, end, seconds in (
        ("a", "x", 2, 2),
        ("b", "x", 3, 2),
        ("c", "x", 9, 1),
        ("a", "x", 20, 5),
        ("a", "y", 21, None),
    ):
        profile.add({"host": host, "task": task, "at": f"2026-01-01T00:00:{end:02}Z", "seconds": seconds, "attempt": 1})
    tasks, hosts = profile.summary().values()
    assert [(one["task"], one["seconds"], one["hosts"], one["slowest"]) for one in tasks] == [
        ("x (2)", 5, 1, "a"),
        ("x", 4, 3, "a"),
    ]
    assert [(one["host"], one["seconds"], one["tasks"]) for one in hosts] == [("a", 7, 2), ("b", 2, 1), ("c", 1, 1)]
