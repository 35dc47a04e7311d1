"""The Template resource."""

from typing import Annotated, Any, Literal

from pydantic import Field

from troupe_core.api.common import INT32, AnyValue, Model, Ref, ShortName, Status, exactly_one, rules
from troupe_core.api.job_spec import JobSpec
from troupe_core.api.resource import Column, Resource
from troupe_core.api.states import Reason

MAX_PARAMETERS = 64
MAX_STEPS = 100
MAX_CHOICES = 10_000
MISSING_INPUTS = (
    Reason.SECRET_MISSING,
    Reason.SECRET_NOT_LABELLED,
    Reason.SECRET_INCOMPLETE,
    Reason.CONFIG_MAP_MISSING,
)
ParameterName = Annotated[str, Field(max_length=63, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Values = Annotated[dict[str, Any], Field(max_length=MAX_PARAMETERS)]
Description = Annotated[str, Field(max_length=2000)]
Key = Annotated[str, Field(min_length=1, max_length=253)]
Pointer = Annotated[str, Field(max_length=512)]
Choices = Annotated[list[AnyValue], Field(max_length=MAX_CHOICES)]


class TemplateRef(Model):
    name: ShortName
    """Name of the Template, in the same namespace."""


class ConfigMapKey(Ref):
    key: Key
    """The key whose lines are the choices."""


class CronJobOutput(Model):
    cron_job_ref: Ref
    """The CronJob."""
    key: Key
    """The output, of its latest success, that holds the list."""


class MatchedHosts(Model):
    pass


class ChoicesFrom(Model):
    model_config = rules(exactly_one("configMapKeyRef", "outputs", "hosts"))

    config_map_key_ref: ConfigMapKey | None = None
    """A ConfigMap, which is read every ten seconds."""
    outputs: CronJobOutput | None = None
    """What a CronJob has set with `set_stats`."""
    hosts: MatchedHosts | None = None
    """`{}` for the hosts that the Template's Job matches. They are listed when the Template changes, and hourly."""


class Parameter(Model):
    name: ParameterName
    """The name of the parameter, and of its variable."""
    title: Annotated[str, Field(max_length=200)] | None = None
    """A name for people."""
    description: Description | None = None
    """What it is for."""
    type: Literal["string", "text", "integer", "number", "boolean", "list", "secret"] = "string"
    """A `string` is one line, and `text` may have more. A `list` holds strings."""
    default: AnyValue = None
    """Its value when none is given, unless an earlier step has an output of its name."""
    optional: bool = False
    """It may stay without a value. Otherwise one without a default is required."""
    choices: Annotated[Choices, Field(min_length=1)] | None = None
    """The allowed values, or for a list the allowed items."""
    choices_from: ChoicesFrom | None = None
    """Where the operator finds the choices."""
    pattern: Annotated[str, Field(min_length=1, max_length=1000)] | None = None
    """A regular expression, in RE2's syntax, that the whole value or each item must match."""
    pattern_message: Annotated[str, Field(min_length=1, max_length=300)] | None = None
    """A sentence that launchers read in place of the pattern, such as `Use a ticket number like T-42.`"""
    min: float | None = None
    """The least value of a number, characters of a text, or items of a list."""
    max: float | None = None
    """The most."""
    use: Annotated[Literal["var", "hosts", "tags", "check", "ref"], Field(alias="as")] = "var"
    """What it sets: a variable, or the Job's `hosts`, `tags`, `check` or git `ref`."""

    @property
    def is_required(self) -> bool:
        return self.default is None and not self.optional


class Approval(Model):
    count: Annotated[int, Field(ge=1, le=10)] = 1
    """How many people must approve. The launcher is never one of them."""
    timeout_seconds: Annotated[int, Field(ge=1, le=INT32)] = 86400
    """How long they have."""


class JobApproval(Approval):
    preview: bool = False
    """First run the Job with `check` and `diff`, and show the result to the approvers."""


class After(Model):
    step: ShortName
    """Name of the earlier step."""
    when: Literal["Succeeded", "Failed", "Changed", "Always"] = "Succeeded"
    """How it must have ended. `Changed` is a success that changed a host, and `Always` any ending but a skip."""


class Step(Model):
    model_config = rules(exactly_one("templateRef", "approval"))

    name: ShortName
    """Name of the step."""
    template_ref: TemplateRef | None = None
    """The Template to run. It keeps its own approval, and has no steps."""
    parameters: Values | None = None
    """Values for that Template. They win over the Launch's."""
    approval: Approval | None = None
    """Makes the step a gate."""
    after: Annotated[list[After], Field(max_length=MAX_STEPS)] | None = None
    """The steps that it waits for."""
    join: Literal["All", "Any"] = "All"
    """Once those have all ended, it runs if all, or any, ended as `when` says. Otherwise it is skipped."""
    continue_on_failure: bool = False
    """Its failure does not fail the Launch."""
    refresh: bool = False
    """Read its branch, requirements and inventory when it starts, so that it sees what earlier steps have made.

    Later steps on its repository run the commit that it finds.
    """


class Webhook(Model):
    name: ShortName
    """It is served at `/hooks/NAMESPACE/TEMPLATE/NAME`."""
    type: Literal["GitHub", "GitLab", "Gitea", "Alertmanager", "Token"]
    """Who sends to it. `Token` is for any system that can send a POST."""
    secret_ref: Ref
    """A Secret labelled `troupe.run/use: webhook`, with a `token` of 16 characters or more."""
    match: Annotated[dict[str, Choices], Field(max_length=32)] | None = None
    """For `event`, and for JSON Pointers into the body, the values or glob patterns that launch. All must hold."""
    parameters: Annotated[dict[str, Pointer], Field(max_length=MAX_PARAMETERS)] | None = None
    """For each parameter, the JSON Pointer to its value in the body."""
    launches_per_minute: Annotated[int, Field(ge=1, le=6000)] = 60
    """Past this, a delivery that would launch is turned away."""
    ttl_seconds_after_finished: Annotated[int, Field(ge=0, le=INT32)] = 7 * 86400
    """For its Launches."""

    @property
    def actor(self) -> str:
        """Stands for a user's name in what it launches."""
        return f"webhook:{self.name}"


class TemplateSpec(Model):
    model_config = rules(exactly_one("job", "steps"))

    description: Description | None = None
    """What it does, for those who launch it."""
    parameters: Annotated[list[Parameter], Field(max_length=MAX_PARAMETERS)] | None = None
    """All that a launcher may choose."""
    job: JobSpec | None = None
    """The spec of the Job to run."""
    steps: Annotated[list[Step], Field(min_length=1, max_length=MAX_STEPS)] | None = None
    """Other Templates to run, and gates between them."""
    approval: JobApproval | None = None
    """Run nothing until this is given."""
    exclusive: bool | None = None
    """Its Launches begin one at a time. One that waits for an approval keeps the next waiting."""
    webhooks: Annotated[list[Webhook], Field(max_length=16)] | None = None
    """Addresses at which a push, an alert or another system launches it."""


class FoundChoices(Model):
    parameter: str
    """The parameter's name."""
    values: Choices
    """Its choices."""


class WebhookStatus(Model):
    name: str
    """The webhook's name."""
    path: str
    """Where it is served."""
    reason: str
    """`Ready`, or what it lacks."""
    message: str | None = None
    """How to mend that."""


class TemplateStatus(Status):
    webhooks: list[WebhookStatus] | None = None
    """Whether each webhook takes deliveries."""
    choices: list[FoundChoices] | None = None
    """What each `choicesFrom` offers."""
    host_parameters: list[str] | None = None
    """The parameters of a workflow that choose a step's hosts. Without a value, that step runs on all its hosts."""
    key: dict[str, Any] | None = None
    """The public key, as a JWK, to which secret parameters are encrypted."""


class Template(Resource[TemplateSpec, TemplateStatus]):
    """A Job or a workflow that people may launch without its credentials."""

    spec_model, status_model = TemplateSpec, TemplateStatus
    spec_description = "What to run, and what a launcher may choose."
    short_name = "ttpl"
    name_limit = 63
    operator_verbs = ("launch",)
    columns = (
        Column("State", '.status.conditions[?(@.type=="Ready")].reason'),
        Column("Approvals", ".spec.approval.count", "integer"),
        Column("Description", ".spec.description"),
    )

    @property
    def parameters(self) -> dict[str, Parameter]:
        return {one.name: one for one in self.spec.parameters or []}

    @property
    def host_parameters(self) -> set[str]:
        own = {name for name, one in self.parameters.items() if one.use == "hosts"}
        return own | {*(self.status.host_parameters or ())}

    def webhook(self, name: str) -> Webhook | None:
        return next((one for one in self.spec.webhooks or [] if one.name == name), None)

    def place_of(self, hook: Webhook) -> str:
        """Names the webhook in its URL and in the database."""
        return f"{self.key}/{hook.name}"

    @property
    def found_choices(self) -> dict[str, list[Any]]:
        """None that were found for an earlier spec."""
        return {found.parameter: found.values for found in self.status.choices or [] if self.is_seen}

    @property
    def is_launchable(self) -> bool:
        """Whether a Launch would be admitted. Its Job can wait for a Secret, but the choices must be known."""
        return self.state[0] in (Reason.READY, *MISSING_INPUTS) and all(
            name in self.found_choices for name, one in self.parameters.items() if one.choices_from
        )

    @property
    def step_templates(self) -> list[str]:
        return list(dict.fromkeys(step.template_ref.name for step in self.spec.steps or [] if step.template_ref))
