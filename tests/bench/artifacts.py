"""Measures the CPU time of storing artifacts, and of downloading them with the command and through the console."""

import os
import random
import resource
import tempfile

from tests.bench.report import Result, in_turns
from tests.bench.usage import cpu_seconds, peak_memory
from tests.support.console import Console
from tests.support.plays import shell
from tests.support.stack import Stack

MEBIBYTES, FILES, ROUNDS = (int(os.environ.get(*one)) for one in (("MEBIBYTES", 100), ("FILES", 1000), ("ROUNDS", 3)))


def cpu_of(programs, work):
    """Return a function that does the work, and returns the CPU seconds of these programs and of any command."""

    def spent():
        return cpu_seconds(*(one.pid for one in programs)) + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    def measured():
        before = spent()
        work()
        return spent() - before

    return measured


def measure(servers):
    with Stack.open(servers) as stack:
        stack.start()
        yield from measure_storing(stack)
        yield from measure_command(stack)
        yield from measure_console(stack)


def measure_storing(stack):
    rng, secret = random.Random(1), {"varsFrom": [{"secretRef": stack.secret("vars", {"password": "correct-horse"})}]}
    block = "".join(f"web{rng.randrange(999)}.example.com,{rng.random()},ok\n" for _ in range(40_000))[: 2**20]
    (stack.folder / "large").write_text(block * MEBIBYTES)
    scripts = {
        "small": "echo report >report",
        "many": f"for n in $(seq {FILES}); do echo $n >$n; done",
        "large": f"cp {stack.folder}/large .",
    }

    def store(name, script, **spec):
        return lambda: stack.succeeded(stack.job(shell("cd {{ troupe_artifacts }}; " + script), name=name, **spec), 900)

    *_, plain = (cpu_of([stack.rte], store(name, script))() for name, script in scripts.items())
    searched = cpu_of([stack.rte], store("searched", scripts["large"], **secret))()
    yield Result(f"RTE's CPU to store {MEBIBYTES} MiB of a Job with a Secret", "s", searched, plain, "without one")
    yield Result("RTE's peak memory", "MiB", peak_memory(stack.rte.pid))


def measure_command(stack):
    def command(*arguments):
        return cpu_of([stack.operator], lambda: stack.troupe(*arguments).check_returncode())

    def download(name):
        return lambda: command("artifacts", name, "-d", tempfile.mkdtemp(dir=stack.folder))()

    log, small, many, large = in_turns(ROUNDS, command("logs", "small"), *map(download, ("small", "many", "large")))
    yield Result("CPU of `troupe artifacts` and the operator for one small file", "s", small, log, "`troupe logs`", 1.2)
    yield Result(f"The same for {FILES} small files", "s", many, small, "one")
    yield Result(f"The same for {MEBIBYTES} MiB", "s", large, small, "a small file")


def measure_console(stack):
    console = Console(stack)
    client = console.client(console.user("admin", "cluster-admin"))

    def download(name):
        where, uid = f"jobs/{stack.namespace}/{name}/artifact", stack.get(name)["metadata"]["uid"]
        programs = [stack.operator, *console.replicas]
        return cpu_of(programs, lambda: client.call(where, uid=uid, number=1).raise_for_status())

    small, large = in_turns(ROUNDS, download("small"), download("large"))
    yield Result("CPU of the console and the operator for one small file", "s", small)
    yield Result(f"The same for {MEBIBYTES} MiB", "s", large)
    yield Result("Console's peak memory", "MiB", peak_memory(console.replicas[0].pid))
