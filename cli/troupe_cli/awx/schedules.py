"""A schedule becomes a suspended CronJob."""

from troupe_cli.awx.cron import NoCronError, to_cron
from troupe_cli.awx.items import Item
from troupe_cli.awx.surveys import PROMPTS
from troupe_cli.awx.templates import Templates, as_template
from troupe_cli.awx.workflows import Workflow
from troupe_core.api.resource import Body
from troupe_core.launching import parameters
from troupe_core.runtime.errors import PermanentError

# Without it, resuming the CronJob would repeat the last run that AWX has made.
DEADLINE_SECONDS = 300


def convert(templates: Templates, schedule: Item, target: Item) -> None:
    out, notes, rule = templates.out, schedule.notes, schedule.text("rrule")
    if target.kind not in ("job_template", "workflow_job_template"):
        notes.differ(f"it is not needed: every Job reads {target.title} anew")
        return
    try:
        cron = to_cron(rule)
    except NoCronError as error:
        schedule.read |= schedule.fields.keys()
        notes.block(f"no CronJob can stand for it: {error}")
        return
    launch = _launch(templates, schedule, target)
    notes.obstacles |= schedule.faults | dict.fromkeys(cron.misses)
    if cron.meets_gap:
        notes.differ("on the day when the clock skips its time, it runs right after the jump, and AWX not at all")
    if schedule.flag("enabled", True):
        notes.ask(f"`suspend: false`, once it is off in AWX, and not before its start on {cron.start:%Y-%m-%d}")
    else:
        notes.differ("it is turned off in AWX too")
    namespace = out.namespace_of(target)
    name = out.name("CronJob", namespace, schedule.key, f"{target.name} {schedule.name}")
    spec = {"schedule": cron.line, "timeZone": cron.zone, "suspend": True, "startingDeadlineSeconds": DEADLINE_SECONDS}
    # As in AWX, a run that is due waits for the last one, if the Template says so.
    out.add("CronJob", namespace, name, schedule, notes, spec=spec | {"concurrencyPolicy": "Allow", "launch": launch})


def _launch(templates: Templates, schedule: Item, target: Item) -> Body:
    """Of the Template itself, if its parameters can say all that the schedule sets."""
    out, answers = templates.out, schedule.mapping("extra_data")
    namespace, name = out.namespace_of(target), templates.name_for(target, None)
    manifest = out.manifests["Template", namespace, name]
    declared = as_template(namespace, name, manifest.body["spec"]).parameters if not manifest.obstacles else {}
    sets_fields = any(schedule.sets(field) for field in PROMPTS.values() if field != "labels")
    is_plain = all(
        key in declared
        and declared[key].use == "var"
        and declared[key].type != "secret"
        and not out.hider.is_secret(str(key), value)
        for key, value in answers.items()
    )
    if is_plain and not (sets_fields or manifest.obstacles or schedule.note_unresolved("extra_data", answers)):
        try:
            parameters.checked(declared, answers, {})
            return {"templateRef": {"name": name}} | ({"parameters": answers} if answers else {})
        except PermanentError:
            pass
    if manifest.obstacles and not (sets_fields or answers):
        schedule.notes.block(f"{target.title} has not come over")
        return {"templateRef": {"name": name}}
    before = dict(schedule.notes.differences)
    if target.kind == "job_template":
        name = templates.convert(target, schedule)
    else:
        name = Workflow(templates, target, schedule).convert()
        if not target.flag("allow_simultaneous"):
            before["it has a Template of its own, so it does not wait for other Launches of the workflow"] = None
    own = (text for text in schedule.notes.differences if text not in target.notes.differences)
    schedule.notes.differences = before | dict.fromkeys(own)
    return {"templateRef": {"name": name}}
