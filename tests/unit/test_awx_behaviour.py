"""Tests that imported schedules and workflows behave as they do in AWX, also on random cases.

A schedule's cron line is compared with dateutil, the library that AWX uses. A workflow is run through Troupe's own step
logic, and compared with a small model of AWX's rules.
"""

import random
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim
from dateutil import rrule, tz

from tests.support.awx import Import, export, node, template, workflow
from tests.support.templates import SimulatedLaunch
from troupe_cli.awx.cron import NoCronError, to_cron

YEARS = timedelta(days=5 * 365 + 2)
ZONES = ("UTC", "Europe/Berlin", "America/New_York", "Asia/Kolkata", "Australia/Lord_Howe")
# Cron can express these recurrence rules exactly.
EXACT = [
    *("DAILY", "DAILY;INTERVAL=7", "DAILY;BYDAY=MO,FR;BYHOUR=1,13;BYMINUTE=5", "WEEKLY", "WEEKLY;BYDAY=SU,WE;WKST=SU"),
    *("MONTHLY", "MONTHLY;INTERVAL=3;BYMONTHDAY=1,15,-1", "MONTHLY;BYDAY=2TU", "MONTHLY;BYSETPOS=-1;BYDAY=SU"),
    *("MONTHLY;BYSETPOS=1;BYDAY=MO,TU,WE,TH,FR,SA,SU", "MONTHLY;BYSETPOS=-1;BYDAY=MO,TU,WE,TH,FR"),
    *("YEARLY", "YEARLY;BYMONTH=2;BYMONTHDAY=29", "YEARLY;BYSETPOS=3;BYDAY=FR;BYMONTH=10", "HOURLY;INTERVAL=6"),
    *(
        "HOURLY;BYDAY=SU;BYMONTH=3,10",
        "MINUTELY;INTERVAL=20;BYDAY=SU;BYMONTH=3,11;BYHOUR=1,2,3",
        "MINUTELY;INTERVAL=720",
    ),
]
# Cron cannot express these.
INEXACT = [
    *(
        "DAILY;INTERVAL=2",
        "WEEKLY;INTERVAL=2",
        "HOURLY;INTERVAL=5",
        "MINUTELY;INTERVAL=45",
        "MONTHLY;INTERVAL=5",
        "SECONDLY",
    ),
    *("MONTHLY;BYDAY=FR;BYMONTHDAY=13", "MONTHLY;BYMONTHDAY=-2", "MONTHLY;BYSETPOS=1;BYDAY=SA,SU", "YEARLY;BYDAY=20MO"),
    *("YEARLY;BYYEARDAY=100", "YEARLY;BYMONTH=2;BYMONTHDAY=30", "DAILY EXRULE:FREQ=WEEKLY;BYDAY=SU", "DAILY;BYHOUR=24"),
]


def runs_as_in_awx(rule, max_runs=None):
    """Return whether the cron line runs at the same times as the rule does in AWX, for five years or `max_runs` runs.

    Cron may have an extra run only just after daylight saving skips a time, and only if the import warns of that.
    """
    cron = to_cron(rule)
    begin = cron.start.replace(tzinfo=ZoneInfo(cron.zone)).astimezone(UTC) + timedelta(days=1)

    def until(end, moments):
        in_utc = (one.astimezone(UTC) for one in moments)
        return (one for one in takewhile(lambda one: one <= end, in_utc) if one > begin)

    # AWX skips a time that does not exist.
    existing = filter(tz.datetime_exists, rrule.rrulestr(rule, forceset=True))
    in_awx = {*islice(until(begin + YEARS, existing), max_runs)}
    end = max(in_awx) if len(in_awx) == max_runs else begin + YEARS
    in_cron = {*until(end, CronSim(cron.line, begin.astimezone(ZoneInfo(cron.zone))))}
    extra = [one.astimezone(ZoneInfo(cron.zone)) for one in in_cron - in_awx]
    at_jumps = all(
        one.utcoffset() > (one.astimezone(UTC) - timedelta(minutes=1)).astimezone(one.tzinfo).utcoffset()
        for one in extra
    )
    return not cron.omissions and in_awx and in_awx <= in_cron and (not extra or (cron.hits_clock_gap and at_jumps))


@pytest.mark.parametrize("zone", ZONES[:3])
def test_common_rules_run_as_in_awx_for_five_years(zone):
    for number, rule in enumerate(EXACT):
        start = ("20270131T023000", "20270228T013000", "20271105T220000")[number % 3]
        assert runs_as_in_awx(f"DTSTART;TZID={zone}:{start} RRULE:FREQ={rule}"), rule


def test_each_random_rule_that_is_converted_runs_as_in_awx():
    rng, converted = random.Random(1), 0
    parts = {
        "INTERVAL": ["1", "2", "3", "7"],
        "BYDAY": ["MO", "SA,SU", "1MO", "-1FR", "5WE", "2TU,TH"],
        "BYMONTHDAY": ["1", "28,-1", "10,11,12,13"],
        "BYMONTH": ["3", "1,4,7,10"],
        "BYSETPOS": ["1", "-1", "2,4"],
        "BYHOUR": ["2", "0,12"],
    }
    for _ in range(250):
        given = "".join(f";{name}={rng.choice(values)}" for name, values in parts.items() if rng.random() < 0.3)
        start = datetime(2027, rng.randint(1, 12), rng.randint(1, 28), rng.choice([0, 2, 23]), rng.choice([0, 15]))
        frequency = rng.choice(["DAILY", "WEEKLY", "MONTHLY", "MONTHLY", "YEARLY"])
        rule = f"DTSTART;TZID={rng.choice(ZONES)}:{start:%Y%m%dT%H%M%S} RRULE:FREQ={frequency}{given}"
        try:
            to_cron(rule)
        except NoCronError:
            continue
        converted += 1
        # 370 runs take a daily rule through both clock changes. A rule may also have no run in the five years.
        assert runs_as_in_awx(rule, max_runs=370) or next(islice(rrule.rrulestr(rule), 1)).year > 2031, rule
    assert converted > 80


def test_a_rule_that_cron_cannot_express_is_refused_or_marked_as_inexact():
    for rule in INEXACT:
        with pytest.raises(NoCronError):
            to_cron(f"DTSTART:20270101T000000Z RRULE:FREQ={rule}")
    for rule in ("000030Z RRULE:FREQ=DAILY", "000000Z RRULE:FREQ=DAILY;UNTIL=20300101T000000Z"):
        assert to_cron(f"DTSTART:20270101T{rule}").omissions


def model_awx_workflow(nodes, edges, succeeds):
    """Model AWX: return the nodes that run, and whether the workflow fails.

    `nodes` lists each node after its parents, and maps it to whether all its parents must converge.
    """
    ran = []
    for name, needs_all in nodes.items():
        met = [
            parent in ran and kind in ("always", "success" if succeeds[parent] else "failure")
            for (parent, child), kind in edges.items()
            if child == name
        ]
        ran += [name] * (not met or (all if needs_all else any)(met))
    handled = {parent for (parent, _), kind in edges.items() if kind != "success"}
    return {*ran}, any(not succeeds[name] and name not in handled for name in ran)


def test_each_random_workflow_runs_the_same_nodes_and_ends_as_in_awx(tmp_path):
    rng, cases, flows = random.Random(1), [], []
    for number in range(60):
        nodes = {f"{rng.choice(['job', 'job', 'approval'])}{place}": rng.random() < 0.3 for place in range(6)}
        pairs = [(one, other) for one in nodes for other in nodes if one[-1] < other[-1] and rng.random() < 0.35]
        edges = {pair: rng.choice(["success", "success", "failure", "always"]) for pair in pairs}
        listed = [
            node(
                name,
                **{"approval": 0} if name.startswith("approval") else {"runs": "Deploy"},
                **{
                    kind: [child for (parent, child), its in edges.items() if (parent, its) == (name, kind)]
                    for kind in ("success", "failure", "always")
                },
                all_parents_must_converge=needs_all,
            )
            for name, needs_all in nodes.items()
        ]
        cases.append((nodes, edges))
        flows.append(workflow(f"flow{number}", *listed))
    made = Import(tmp_path, export(template(), *flows)).named("Template")
    for number, (nodes, edges) in enumerate(cases):
        steps = [
            step | ({"templateRef": {"name": "plain"}} if "templateRef" in step else {})
            for step in made[f"flow{number}"]["spec"]["steps"]
        ]
        for _ in range(5):
            succeeds, flow, ran = {name: rng.random() < 0.6 for name in nodes}, SimulatedLaunch(*steps), set()
            while due := [step.name for step in flow.steps if step.awaits_approval] + [
                part.step for part in flow.running_jobs
            ]:
                ran.add(name := rng.choice(due))
                if name in nodes and name.startswith("approval"):
                    flow.decide(name, approve=succeeds[name])
                else:
                    flow.end(name, "Succeeded" if succeeds.get(name) else "Failed")
            assert (ran & nodes.keys(), flow.phase_and_reason[0] == "Failed") == model_awx_workflow(
                nodes, edges, succeeds
            ), (
                edges,
                succeeds,
            )
