"""A failed host's message says why its task failed."""

from tests.support.plays import local_hosts, playbook, shell


def test_a_message_has_the_end_of_stdout_without_colours_unless_no_log_hides_it(shop):
    tasks = {
        "stdout": shell(r"printf '\033[31mdisk is full\033[0m\n'; exit 28"),
        "both": shell("echo a warning >&2; seq 1000; echo disk is full; exit 28"),
        "item": shell("echo {{ item }} is full; exit 28", loop=["disk"]),
        "hidden": shell("echo disk is full; exit 28", no_log=True),
        "hidden-item": shell("echo {{ item }} is full; exit 28", loop=["disk"], no_log=True),
    }
    steps = [task | {"when": f"inventory_hostname == '{host}'"} for host, task in tasks.items()]
    job = shop.run({"playbook": playbook(*steps), "inventory": local_hosts(*tasks)})
    messages = {host: row["message"] for host, row in job.rows.items()}
    assert messages["stdout"] == messages["item"] == "non-zero return code: disk is full"
    assert messages["both"].startswith("non-zero return code: a warning: [cut] 8")
    assert messages["both"].endswith("999 1000 disk is full") and "disk is full" in job.message
    for host in ("hidden", "hidden-item"):
        assert "no_log" in messages[host] and "disk" not in messages[host]
