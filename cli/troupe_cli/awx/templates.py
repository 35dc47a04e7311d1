"""Converts an AWX job template into a Template: Troupe's resource for a Job that users launch with parameters.

The parts that a workflow needs too are also here: variables, webhooks, labels and the final validation.
"""

from collections import defaultdict
from typing import NamedTuple

from troupe_cli.awx.grants import Grants
from troupe_cli.awx.jinja import Unresolved
from troupe_cli.awx.job_inputs import JobInputs, SecretExtractor
from troupe_cli.awx.jobs import JobSpecBuilder
from troupe_cli.awx.notifications import NotificationConverter
from troupe_cli.awx.objects import AwxObject, Fields, ReportNotes, quoted
from troupe_cli.awx.output import ImportOutput, drop_empty, id_annotation, placeholder, slug
from troupe_cli.awx.pools import instance_group
from troupe_cli.awx.surveys import Survey, prompted_fields
from troupe_cli.awx.template_use import TemplateUse
from troupe_cli.awx.yaml_io import Vaulted
from troupe_core.api import awx
from troupe_core.api.resource import Body
from troupe_core.api.template import Template
from troupe_core.launching import validation
from troupe_core.runtime.errors import ErrorWithReason
from troupe_core.values.phrases import some_of

WEBHOOKS = {"github": "GitHub", "gitlab": "GitLab"}
CALLBACK_PARAMETER = {"name": "callback_host", "title": "Only this host", "as": "hosts", "choicesFrom": {"hosts": {}}}


class JobVariables(NamedTuple):
    """Variables whose secrets have been moved to a Secret, and the Job inputs that load that Secret."""

    values: Fields
    inputs: JobInputs


def as_template(namespace: str, name: str, spec: Body) -> Template:
    """Wrap a spec in a Template with dummy metadata, so that Troupe's own validation can check it."""
    metadata = {"namespace": namespace, "name": name, "uid": "", "generation": 1, "resourceVersion": "0"}
    return Template({"metadata": metadata | {"creationTimestamp": 0}, "spec": spec})


def _add_callback(item: AwxObject, survey: Survey) -> dict[str, str]:
    """Add the parameter for a provisioning callback, if the template has one, and return the key's annotation."""
    if not (key := item.raw("host_config_key")):
        return {}
    survey.add_optional(CALLBACK_PARAMETER)
    if isinstance(key, Unresolved | Vaulted) or len(str(key)) < awx.MIN_CALLBACK_KEY_CHARS:
        wanted = f"a key of {awx.MIN_CALLBACK_KEY_CHARS} characters or more"
        item.notes.add_todo(f"the annotation `{awx.CALLBACK_KEY_ANNOTATION}` for its callback, with {wanted}")
        return {}
    item.notes.add_todo("the console's address, on the hosts that use its provisioning callback")
    return {awx.CALLBACK_KEY_ANNOTATION: awx.hash_callback_key(str(key))}


class TemplateConverter:
    """Converts job templates, and finishes the Templates of workflows and schedules."""

    def __init__(self, out: ImportOutput) -> None:
        self.out, self.jobs, self.notifications = out, JobSpecBuilder(out), NotificationConverter(out)
        self.grants = Grants(out)
        self._inventories = [*out.catalog.each("inventory")]
        self.copies: defaultdict[AwxObject, list[str]] = defaultdict(list)
        """For each job template or workflow, the names of its Template's copies, for schedules and for nodes."""

    def own_variables(self, item: AwxObject, namespace: str, survey: Survey) -> JobVariables:
        """Return a template's `extra_vars`, overridden by its survey's defaults."""
        extractor, is_template = SecretExtractor(self.out, item, namespace), item.kind == "job_template"
        given = {name: value for name, value in item.mapping("extra_vars").items() if name not in survey.defaults}
        values = extractor.extract(given, is_template=is_template)
        return JobVariables(values | extractor.extract(survey.defaults, is_template=False), extractor.finish())

    def accepted_answers(
        self, override: AwxObject, target: AwxObject, namespace: str, survey: Survey, notes: ReportNotes
    ) -> JobVariables:
        """Return the variables of a workflow node or a schedule that AWX would accept for `target`.

        AWX accepts answers to the target's survey, and other variables only if the target prompts for variables.
        """
        given, accepts_any = override.mapping("extra_data"), target.flag("ask_variables_on_launch")
        if refused := [quoted(name) for name in given if not accepts_any and name not in survey.parameters]:
            notes.warn(f"as in AWX, {', '.join(refused)} has no effect, since {target.title} does not ask for it")
        accepted = {name: value for name, value in given.items() if accepts_any or name in survey.parameters}
        for name in accepted.keys() & {name for name, one in survey.parameters.items() if one.get("type") == "secret"}:
            accepted[name] = "$encrypted$"
        extractor = SecretExtractor(self.out, override, namespace)
        return JobVariables(extractor.extract(accepted, is_template=False), extractor.finish())

    def set_parameters(
        self, item: AwxObject, schedule: AwxObject | None, survey: Survey, own: JobVariables, prompted: list[str]
    ) -> dict[str, Body]:
        """Add parameters for the `prompted` fields and variables to the survey's, and return those of the fields.

        The copy for a schedule gets no parameters, since nobody is there to ask. Its answers go into `own` instead.
        """
        if not schedule:
            if item.flag("ask_variables_on_launch"):
                survey.add_variables(item.mapping("extra_vars"), self.out.detector, item.notes)
            choices = self._inventory_choices(item) if "inventory" in prompted else []
            added = survey.add_prompts([name for name in prompted if name != "inventory" or choices], item.notes)
            if choices:
                added["inventory"]["choices"] = choices
                if item.kind == "job_template" and not item.ref("inventory"):
                    del added["inventory"]["optional"]
            return added
        given = self.accepted_answers(schedule, item, self.out.namespace_of(item), survey, schedule.notes)
        own.values.update(given.values)
        own.inputs.add(given.inputs)
        for name, one in survey.parameters.items():
            if not one.get("optional") and name not in own.values:
                schedule.notes.add_blocker(f"it has no answer to the required question {quoted(name)}")
        survey.parameters.clear()
        return {}

    def _inventory_choices(self, item: AwxObject) -> list[str]:
        """Return the Inventories that a template offers at launch.

        AWX offers each launcher the inventories that they may use. A Template has one list for all its launchers, so it
        offers only those of its namespace that they all may use, and that run on the same instance group as its own.
        """
        namespace, own = self.out.namespace_of(item), self.out.catalog.referenced("inventory", item)
        choices, left_out = [], []
        for one in self._inventories:
            if one not in own and self.out.namespace_of(one) != namespace:
                continue
            names = self.jobs.inventories.convert(one, namespace)
            is_usable = one in own or self.grants.may_all_launchers_use(item, one)
            if is_usable and instance_group(one) == instance_group(*own) and not (one.errors or names[1:]):
                choices += names
            else:
                left_out.append(quoted(one.name))
        if not self.grants.roles and len(choices) > len(own):
            offered = some_of([*map(quoted, choices)])
            item.notes.warn(f"the files have no roles, so whoever may launch it can choose any of {offered}")
        if left_out or not choices:
            item.notes.warn(f"it does not offer {some_of(left_out) if choices else 'any inventory'} at launch")
        return choices

    def convert(self, item: AwxObject, schedule: AwxObject | None = None) -> str:
        """Add the Template for a job template, or the copy for one of its schedules, and return its name."""
        namespace, notes = self.out.namespace_of(item), (schedule or item).notes
        survey = Survey.of(item, self.out.detector)
        own = self.own_variables(item, namespace, survey)
        prompts = self.set_parameters(item, schedule, survey, own, self.prompts_of(item))
        # A variable that became a parameter's default is not repeated in the Job.
        variables = {name: one for name, one in own.values.items() if "default" not in survey.parameters.get(name, {})}
        use = TemplateUse(item, namespace, notes, [schedule] if schedule else [], None, "inventory" in prompts)
        return self.finish(item, schedule, survey, {"job": self.jobs.build(use, own.inputs, variables)}, {})

    def prompts_of(self, item: AwxObject) -> list[str]:
        """Return the fields that a template prompts for. The branch counts only if its project allows an override."""
        is_fixed = any(not one.flag("allow_override") for one in self.out.catalog.referenced("project", item))
        return [name for name in prompted_fields(item) if not (name == "scm_branch" and is_fixed)]

    def name_for(self, item: AwxObject, schedule: AwxObject | None) -> str:
        """Return the name of the Template for `item`, or of its copy for a schedule."""
        if not schedule:
            return self.jobs.template_name(item)
        return self.out.name("Template", self.out.namespace_of(item), schedule.key, f"{item.name} {schedule.name}")

    def finish(
        self, item: AwxObject, schedule: AwxObject | None, survey: Survey, body: Body, steps: dict[str, Body]
    ) -> str:
        """Complete a Template's spec, validate it, add its manifest, and return its name.

        `body` has the spec's `job` or `steps`. For a workflow, `steps` has the specs of its steps' Templates, by name.
        """
        namespace, name, notes = self.out.namespace_of(item), self.name_for(item, schedule), (schedule or item).notes
        text = f"{item.name}, as the schedule {schedule.name} runs it" if schedule else item.free_text("description")
        description = self.out.detector.mask(text or item.name)[:2000]
        # Clients of AWX's API look a template up by its name, so the copy for a schedule must have another.
        annotations = {awx.NAME_ANNOTATION: text} if schedule else id_annotation(item) | _add_callback(item, survey)
        spec: Body = {"description": description, "parameters": [*survey.parameters.values()]} | body
        spec["webhooks"] = None if schedule else self._convert_webhooks(item, namespace, survey)
        spec = drop_empty(spec)
        notes.blockers |= item.errors
        try:
            others = {other: as_template(namespace, other, its_spec) for other, its_spec in steps.items()}
            if not notes.blockers:
                validation.check(as_template(namespace, name, spec), others)
        except ErrorWithReason as error:
            notes.add_blocker(f"Troupe would refuse it: {error}")
        labels = {f"label.{awx.AWX_GROUP}/{slug(one.name)}": slug(one.name) for one in item.refs("labels")}
        labels |= self.notifications.labels(item, namespace, item.notes)
        self.out.add("Template", namespace, name, item, notes, labels=labels, annotations=annotations, spec=spec)
        self.copies[item] += [name] if schedule else []
        return name

    def _convert_webhooks(self, item: AwxObject, namespace: str, survey: Survey) -> list[Body] | None:
        """Return the Template's `webhooks` for AWX's GitHub or GitLab webhook, or note why it gets none."""
        if not (service := item.text("webhook_service")):
            return None
        if item.raw("webhook_credential"):
            item.notes.warn("its webhook posts no status on commits")
        if service not in WEBHOOKS:
            item.notes.warn(f"it has no webhook, since Troupe has none for {quoted(service)}")
        elif any(not one.get("optional") and "default" not in one for one in survey.parameters.values()):
            item.notes.warn("it has no webhook, since a webhook cannot answer its required survey question")
        else:
            token = {"token": placeholder("16 characters or more")}
            secret = self.out.add_secret(namespace, item, "webhook", token, "webhook")
            address = f"/hooks/{namespace}/{self.jobs.template_name(item)}/{service}"
            item.notes.add_todo(f"the new address `{address}`, at the sender")
            item.notes.warn("the playbook gets no `awx_webhook_payload`; pass parts with the webhook's `parameters`")
            return [{"name": service, "type": WEBHOOKS[service], "secretRef": secret}]
        return None
