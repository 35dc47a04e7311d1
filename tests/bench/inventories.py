"""Compares a Job that names a Project and an Inventory with one that spells out the same source and hosts."""

from tests.bench.report import Result, in_turns
from tests.bench.start import ROUNDS, SHIPPED_POLL, troupe_first_task
from tests.support.plays import local_hosts, playbook, say
from tests.support.remotes import GitServer
from tests.support.stack import Stack


def measure(servers, rounds=ROUNDS):
    with Stack.open(servers) as stack:
        git, hosts = GitServer(stack), local_hosts("web1")["inline"]
        git.commit("ops", {"site.yml": playbook(say("hello"))["inline"], "hosts": hosts})
        git.commit("cmdb", {"hosts": hosts})
        login = stack.secret("git", git.login)
        sources = {name: {"git": {"url": f"{git.url}/{name}", "secretRef": login}} for name in ("ops", "cmdb")}
        stack.start(operator=SHIPPED_POLL)
        stack.create("Project", "ops", spec={"source": sources["ops"]})
        stack.create("Inventory", "same", spec={"projectRef": {"name": "ops"}, "paths": ["hosts"]})
        stack.create("Inventory", "other", spec={"source": sources["cmdb"], "paths": ["hosts"]})
        for name, plural in (("ops", "projects"), ("same", "inventories"), ("other", "inventories")):
            stack.wait(name, plural, revision=bool)

        def first_task(**spec):
            return troupe_first_task(stack, playbook={"path": "site.yml"}, **spec)

        def by_name(inventory):
            return lambda: first_task(projectRef={"name": "ops"}, inventory={"refs": [{"name": inventory}]})

        same, other, spelled_out = in_turns(
            rounds,
            by_name("same"),
            by_name("other"),
            lambda: first_task(source=sources["ops"], inventory={"paths": ["hosts"]}),
            warm_up=2,
        )
    title, baseline = "Create to first task, with a Project and an Inventory", "with everything in the Job"
    yield Result(title, "s", same, spelled_out, baseline, at_most=1.3)
    yield Result("The same, with the Inventory in a second repository", "s", other, spelled_out, baseline, at_most=1.3)
