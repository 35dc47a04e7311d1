"""Converts an AWX schedule into a CronJob that launches a Template.

The CronJob is created suspended, so that AWX and Troupe do not both run the schedule while a team is moving.
"""

import contextlib
from zoneinfo import ZoneInfo

from troupe_cli.awx.objects import AwxObject
from troupe_cli.awx.surveys import PROMPT_FIELDS
from troupe_cli.awx.templates import TemplateConverter, as_template
from troupe_cli.awx.workflows import WorkflowConverter
from troupe_core.api.resource import Body
from troupe_core.launching import parameters
from troupe_core.runtime.errors import NotUsableError, PermanentError
from troupe_core.schedules.recurrence import Recurrence
from troupe_core.schedules.rrule_text import read_rule_set

# Without a deadline, resuming the CronJob would catch up on its last scheduled time, which AWX has already run.
DEADLINE_SECONDS = 300


def convert(templates: TemplateConverter, schedule: AwxObject, target: AwxObject) -> None:
    """Add the CronJob for a schedule of `target`, or note why there is none."""
    out, notes, rule = templates.out, schedule.notes, " ".join(schedule.text("rrule").replace("\\n", " ").split())
    if target.kind not in ("job_template", "workflow_job_template"):
        notes.warn(f"it is not needed: every Job reads {target.title} anew")
        return
    try:
        zone = Recurrence(read_rule_set(rule, ZoneInfo("UTC"))).zone.key
    except NotUsableError as error:
        schedule.used_fields |= schedule.fields.keys()
        if not schedule.errors:  # Otherwise the report already names the cause, such as Jinja in the rule.
            notes.add_blocker(f"a CronJob would refuse it: {out.detector.mask(str(error))}")
        return
    launch = _build_launch(templates, schedule, target)
    notes.blockers |= schedule.errors
    if schedule.flag("enabled", True):
        notes.add_todo("`suspend: false`, once it is off in AWX")
    else:
        notes.warn("it is turned off in AWX too")
    namespace = out.namespace_of(target)
    name = out.name("CronJob", namespace, schedule.key, f"{target.name} {schedule.name}")
    spec = {"rrule": rule, "timeZone": zone, "suspend": True, "startingDeadlineSeconds": DEADLINE_SECONDS}
    # "Allow" leaves overlapping runs to the Template's own lock, which makes the later one wait, as in AWX.
    out.add("CronJob", namespace, name, schedule, notes, spec=spec | {"concurrencyPolicy": "Allow", "launch": launch})


def _build_launch(templates: TemplateConverter, schedule: AwxObject, target: AwxObject) -> Body:
    """Return the CronJob's `launch`.

    It launches the target's own Template if that one's parameters can express everything that the schedule sets.
    Otherwise the schedule gets a copy of the Template with its settings built in.
    """
    out, answers = templates.out, schedule.mapping("extra_data")
    namespace, name = out.namespace_of(target), templates.name_for(target, None)
    manifest = out.manifests["Template", namespace, name]
    declared = as_template(namespace, name, manifest.body["spec"]).parameters if not manifest.blockers else {}
    sets_fields = any(schedule.overrides_field(field) for field in PROMPT_FIELDS if field != "labels")
    fits_parameters = all(
        key in declared
        and declared[key].use == "var"
        and declared[key].type != "secret"
        and not out.detector.is_secret(str(key), value)
        for key, value in answers.items()
    )
    if fits_parameters and not (sets_fields or manifest.blockers or schedule.report_unresolved("extra_data", answers)):
        with contextlib.suppress(PermanentError):
            parameters.check_values(declared, answers, {})
            return {"templateRef": {"name": name}} | ({"parameters": answers} if answers else {})
    if manifest.blockers and not (sets_fields or answers):
        schedule.notes.add_blocker(f"{target.title} was not imported")
        return {"templateRef": {"name": name}}
    # Converting the copy repeats the target's differences. Only the new ones are kept in the schedule's entry.
    before = dict(schedule.notes.differences)
    if target.kind == "job_template":
        name = templates.convert(target, schedule)
    else:
        name = WorkflowConverter(templates, target, schedule).convert()
        if not target.flag("allow_simultaneous"):
            before["it has a Template of its own, so it does not wait for other Launches of the workflow"] = None
    own = (text for text in schedule.notes.differences if text not in target.notes.differences)
    schedule.notes.differences = before | dict.fromkeys(own)
    return {"templateRef": {"name": name}}
