"""Measures how soon a notification arrives after a Job ends, and how much CPU Notifiers add to a Job."""

from hack.processes import until
from tests.bench.cpu import troupe_cpu
from tests.bench.report import Result, in_turns
from tests.bench.start import ROUNDS, SHIPPED_POLL, run_job
from tests.support.inboxes import LOOPBACK, Inbox, Mailbox
from tests.support.stack import Stack


def notification_delay(stack, inbox):
    """Run a Job, and return the seconds from its end until its notification arrives."""
    *_, name = run_job(stack)
    request = until(
        lambda: next((one for one in inbox.taken("/each") if name in one.body.decode()), None), "the message"
    )
    return request.at - stack.sql("SELECT finished_at FROM job WHERE name = %s", name)[0][0].timestamp()


def measure(servers):
    with Stack.open(servers) as stack, Stack.open(servers) as without:
        for side in (stack, without):
            side.start(operator=SHIPPED_POLL | LOOPBACK)
        inbox = Inbox(stack.cleanup)
        stack.notifier("usual", Mailbox(stack.cleanup).url)
        stack.notifier("chat", f"mmost://{inbox.address}/chat/token", when=["Succeeded"])
        stack.notifier("each", f"{inbox.url}/each", when=["Succeeded"])
        slowest = max(notification_delay(stack, inbox) for _ in range(ROUNDS))
        yield Result(f"From a Job's end until its message has arrived, slowest of {ROUNDS}", "s", slowest, at_most=1)

        def cpu(side):
            return lambda: troupe_cpu(side, (side.operator.pid, side.rte.pid, servers.postgres.server.pid), 15)

        ours, none = in_turns(9, cpu(stack), cpu(without))
        yield Result("CPU of a one-task Job with three Notifiers", "s", ours, none, "with none", at_most=1.05)
