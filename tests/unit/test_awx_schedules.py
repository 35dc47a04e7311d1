"""Tests what `troupe import awx` makes of AWX's schedules."""

import pytest

from tests.support import awx
from tests.support.awx import Import, export, question, template


def test_schedules_with_the_same_name_are_told_apart_by_what_they_run(tmp_path):
    job, project = template("Playbooks"), awx.project()
    imported = Import(tmp_path, export(job, awx.schedule("Nightly", job), awx.schedule("Nightly", project)))
    assert imported.named("CronJob").keys() == {"playbooks-nightly"}


def test_a_schedule_that_sets_more_than_parameters_gets_a_template_of_its_own(tmp_path):
    job = template(survey=[question("word")], ask_limit_on_launch=True, limit="web")
    schedules = [
        awx.schedule("Plain", job, extra_data={"word": "a"}),
        awx.schedule("Wide", job, extra_data={"word": "{{ b }}"}, limit="db*"),
        awx.schedule("Mute", job),
    ]
    job["related"]["schedules"] = schedules
    imported = Import(tmp_path, export(job, *schedules))
    launches = {name: one["spec"]["launch"] for name, one in imported.named("CronJob").items()}
    assert launches == {
        "deploy-plain": {"templateRef": {"name": "deploy"}, "parameters": {"word": "a"}},
        "deploy-wide": {"templateRef": {"name": "deploy-wide"}},
    }
    wide = imported.spec("deploy-wide")["job"]
    assert (wide["limit"], wide["locks"]) == ("db*", ["deploy"]) and "word: !unsafe '{{ b }}'" in wide["varsYaml"]
    assert "no answer to the required question `word`" in imported.entry("Mute")


def test_a_schedule_keeps_its_rule_and_zone_unless_it_could_never_run(tmp_path):
    start, job = "DTSTART;TZID=Asia/Tokyo:20240101T043017", template()
    rules = {
        "once": f"{start} RRULE:FREQ=MINUTELY;INTERVAL=1;COUNT=1",
        "fortnight": f"{start} RRULE:INTERVAL=2;FREQ=WEEKLY;BYDAY=TU;UNTIL=20300101T000000Z",
        "weekdays": f"{start} RRULE:INTERVAL=45;FREQ=MINUTELY EXRULE:INTERVAL=1;FREQ=MINUTELY;BYDAY=SA,SU",
    }
    never = awx.schedule("never", job, f"{start} RRULE:FREQ=YEARLY;BYMONTH=2;BYMONTHDAY=30")
    imported = Import(tmp_path, export(job, never, *(awx.schedule(name, job, rule) for name, rule in rules.items())))
    found = {name: (one["spec"]["rrule"], one["spec"]["timeZone"]) for name, one in imported.named("CronJob").items()}
    assert found == {f"deploy-{name}": (rule, "Asia/Tokyo") for name, rule in rules.items()}
    assert "it matches no time" in imported.entry("never")


@pytest.mark.parametrize(("rule", "cause"), [("", "it needs an RRULE"), ("{{ weekly }}", "`rrule` has Jinja")])
def test_a_schedule_without_a_readable_rule_is_reported_with_one_cause(tmp_path, rule, cause):
    entry = Import(tmp_path, export(job := template(), awx.schedule("Odd", job, rule))).entry("Odd")
    assert cause in entry and entry.count("Why not") == 1
