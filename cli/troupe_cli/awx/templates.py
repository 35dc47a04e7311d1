"""A job template becomes a Template. What it shares with a workflow is here too."""

from collections import defaultdict
from typing import NamedTuple

from troupe_cli.awx.items import Fields, Item, Notes, quoted
from troupe_cli.awx.jobs import Jobs
from troupe_cli.awx.notifications import Notifications
from troupe_cli.awx.order import Order
from troupe_cli.awx.outcome import AWX, Outcome, slug, to_fill
from troupe_cli.awx.surveys import Survey, asked_fields
from troupe_cli.awx.wiring import Mover, Wiring
from troupe_core.api.resource import Body
from troupe_core.api.template import Template
from troupe_core.launching import validation
from troupe_core.runtime.errors import ErrorWithReason

WEBHOOKS = {"github": "GitHub", "gitlab": "GitLab"}


class Variables(NamedTuple):
    values: Fields
    wiring: Wiring


def as_template(namespace: str, name: str, spec: Body) -> Template:
    metadata = {"namespace": namespace, "name": name, "uid": "", "generation": 1, "resourceVersion": "0"}
    return Template({"metadata": metadata | {"creationTimestamp": 0}, "spec": spec})


class Templates:
    def __init__(self, out: Outcome) -> None:
        self.out, self.jobs, self.notifications = out, Jobs(out), Notifications(out)
        self.scheduled: defaultdict[Item, list[str]] = defaultdict(list)
        """The Templates that its schedules have got."""

    def own_variables(self, item: Item, namespace: str, survey: Survey) -> Variables:
        """With its survey's defaults on top."""
        mover, is_template = Mover(self.out, item, namespace), item.kind == "job_template"
        given = {name: value for name, value in item.mapping("extra_vars").items() if name not in survey.defaults}
        values = mover.moved(given, is_template=is_template) | mover.moved(survey.defaults, is_template=False)
        return Variables(values, mover.wiring())

    def answers(self, layer: Item, target: Item, namespace: str, survey: Survey, notes: Notes) -> Variables:
        """Those of a node's or a schedule's variables that AWX accepts for the target."""
        given, takes_any = layer.mapping("extra_data"), target.flag("ask_variables_on_launch")
        if refused := [quoted(name) for name in given if not takes_any and name not in survey.parameters]:
            notes.differ(f"as in AWX, {', '.join(refused)} has no effect, since {target.title} does not ask for it")
        taken = {name: value for name, value in given.items() if takes_any or name in survey.parameters}
        for name in taken.keys() & {name for name, one in survey.parameters.items() if one.get("type") == "secret"}:
            taken[name] = "$encrypted$"
        mover = Mover(self.out, layer, namespace)
        return Variables(mover.moved(taken, is_template=False), mover.wiring())

    def fix_answers(self, schedule: Item, item: Item, namespace: str, survey: Survey, own: Variables) -> None:
        """For the Template of a schedule, which nobody is asked anything by."""
        given = self.answers(schedule, item, namespace, survey, schedule.notes)
        own.values.update(given.values)
        own.wiring.add(given.wiring)
        for name, one in survey.parameters.items():
            if not one.get("optional") and name not in own.values:
                schedule.notes.block(f"it has no answer to the required question {quoted(name)}")
        survey.parameters.clear()

    def convert(self, item: Item, schedule: Item | None = None) -> str:
        """Returns the Template's name."""
        namespace, notes = self.out.namespace_of(item), (schedule or item).notes
        survey = Survey.of(item, self.out.hider)
        own = self.own_variables(item, namespace, survey)
        if schedule:
            self.fix_answers(schedule, item, namespace, survey, own)
        else:
            if item.flag("ask_variables_on_launch"):
                survey.add_variables(item.mapping("extra_vars"), self.out.hider, notes)
            survey.add_prompts(self.prompts_of(item), notes)
        variables = {name: one for name, one in own.values.items() if "default" not in survey.parameters.get(name, {})}
        job = self.jobs.spec(Order(item, namespace, notes, [schedule] if schedule else []), own.wiring, variables)
        return self.finish(item, schedule, survey, {"job": job})

    def prompts_of(self, item: Item) -> list[str]:
        ref = item.ref("project")
        is_fixed = any(
            not one.flag("allow_override")
            for one in (self.out.catalog.candidates(["project"], ref, item) if ref else ())
        )
        return [name for name in asked_fields(item) if not (name == "scm_branch" and is_fixed)]

    def name_for(self, item: Item, schedule: Item | None) -> str:
        if not schedule:
            return self.jobs.name_of(item)
        return self.out.name("Template", self.out.namespace_of(item), schedule.key, f"{item.name} {schedule.name}")

    def finish(
        self, item: Item, schedule: Item | None, survey: Survey, runs: Body, steps: dict[str, Body] | None = None
    ) -> str:
        """`steps` has the specs of the Templates that its steps run."""
        namespace, name, notes = self.out.namespace_of(item), self.name_for(item, schedule), (schedule or item).notes
        described = (
            f"{item.name}, as the schedule {schedule.name} runs it"
            if schedule
            else item.prose("description") or item.name
        )
        spec: Body = {
            "description": self.out.hider.scrubbed(described)[:2000],
            "parameters": [*survey.parameters.values()],
        } | runs
        spec["webhooks"] = None if schedule else self._webhooks(item, namespace, survey)
        spec = {key: value for key, value in spec.items() if value}
        notes.obstacles |= item.faults
        try:
            others = {other: as_template(namespace, other, its_spec) for other, its_spec in (steps or {}).items()}
            if not notes.obstacles:
                validation.check(as_template(namespace, name, spec), others)
        except ErrorWithReason as error:
            notes.block(f"Troupe would refuse it: {error}")
        labels = {f"label.{AWX}/{slug(one.name)}": slug(one.name) for one in item.refs("labels")}
        labels |= self.notifications.labels(item, namespace, item.notes)
        self.out.add("Template", namespace, name, item, notes, labels=labels, spec=spec)
        self.scheduled[item] += [name] if schedule else []
        return name

    def _webhooks(self, item: Item, namespace: str, survey: Survey) -> list[Body] | None:
        if item.raw("host_config_key"):
            item.notes.differ("it has no provisioning callback; a `Token` webhook can be one, if the host names itself")
        if not (service := item.text("webhook_service")):
            return None
        if item.raw("webhook_credential"):
            item.notes.differ("its webhook posts no status on commits")
        if service not in WEBHOOKS:
            item.notes.differ(f"it has no webhook, since Troupe has none for {quoted(service)}")
        elif any(not one.get("optional") and "default" not in one for one in survey.parameters.values()):
            item.notes.differ("it has no webhook, which would have no answer to a required question")
        else:
            secret = self.out.add_secret(
                namespace, item, "webhook", {"token": to_fill("16 characters or more")}, "webhook"
            )
            item.notes.ask(f"the new address `/hooks/{namespace}/{self.jobs.name_of(item)}/{service}`, at the sender")
            item.notes.differ(
                "the playbook gets no `awx_webhook_payload`; the webhook's `parameters` can hand it parts of that"
            )
            return [{"name": service, "type": WEBHOOKS[service], "secretRef": secret}]
        return None
