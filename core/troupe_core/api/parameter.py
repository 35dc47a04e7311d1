"""The parameters of a Template: the values that a launcher may choose, and where their choices come from."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field

from troupe_core.api.common import AnyValue, Model, Ref, exactly_one, rules

MAX_CHOICES = 10_000
ParameterName = Annotated[str, Field(max_length=63, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Description = Annotated[str, Field(max_length=2000)]
Key = Annotated[str, Field(min_length=1, max_length=253)]
Choices = Annotated[list[AnyValue], Field(max_length=MAX_CHOICES)]
Use = Literal["var", "hosts", "limit", "inventory", "tags", "skipTags", "check", "diff", "verbosity", "ref"]
Found = list[Any] | dict[str, list[Any]]
"""What a `choicesFrom` offers: a list, or with `choicesBy` a list for each value of the other parameter."""


def all_choices(found: Found) -> list[Any]:
    """Returns the choices of a list, or those of all the lists of a mapping without repeats."""
    if isinstance(found, list):
        return found
    # The key is text because an invalid Template may list a choice that cannot be hashed.
    return list({repr(choice): choice for choices in found.values() for choice in choices}.values())


class ConfigMapKey(Ref):
    key: Key
    """The key whose lines are the choices. With `choicesBy`, it holds a YAML mapping of lists."""


class CronJobOutput(Model):
    cron_job_ref: Ref
    """The CronJob."""
    key: Key
    """The `set_stats` output that holds the list or the mapping, in the CronJob's latest successful Job."""


class MatchedHosts(Model):
    """An empty object, written `hosts: {}`."""


class ChoicesFrom(Model):
    model_config = rules(exactly_one("configMapKeyRef", "outputs", "hosts"))

    config_map_key_ref: ConfigMapKey | None = None
    """A ConfigMap, which is read every ten seconds."""
    outputs: CronJobOutput | None = None
    """A list that a CronJob's playbook has set with `set_stats`."""
    hosts: MatchedHosts | None = None
    """`{}` for the hosts of the Template's Job. With `as: limit` they are suggestions, and any pattern is allowed."""


class ChoicesBy(Model):
    parameter: ParameterName
    """The earlier parameter whose value decides the choices."""
    choices: Annotated[dict[str, Choices], Field(min_length=1, max_length=MAX_CHOICES)] | None = None
    """The choices for each value of that parameter. Omitted: `choicesFrom` gives this mapping."""


class OnlyIf(Model):
    parameter: ParameterName
    """The earlier parameter whose value decides."""
    values: Annotated[Choices, Field(alias="in", min_length=1)]
    """That parameter must have one of these values, or if it is a list, one of these items."""


class Parameter(Model):
    name: ParameterName
    """The name of the parameter, and of its variable."""
    title: Annotated[str, Field(max_length=200)] | None = None
    """The label that forms and prompts show."""
    description: Description | None = None
    """What the parameter is for."""
    type: Literal["string", "text", "integer", "number", "boolean", "list", "secret", "file"] = "string"
    """A `string` is one line, and `text` may have more. A `list` holds strings. A `file` arrives as a path."""
    default: AnyValue = None
    """The value when none is given. An earlier step's output of the same name replaces it."""
    optional: bool = False
    """Allow the parameter to have no value. Otherwise a parameter without a default is required."""
    choices: Annotated[Choices, Field(min_length=1)] | None = None
    """The allowed values, or for a list the allowed items."""
    choices_from: ChoicesFrom | None = None
    """Where the operator finds the choices."""
    choices_by: ChoicesBy | None = None
    """Makes the choices depend on an earlier parameter."""
    only_if: OnlyIf | None = None
    """Ask for this parameter only for some values of an earlier one. Otherwise it has no value, and takes none."""
    pattern: Annotated[str, Field(min_length=1, max_length=1000)] | None = None
    """A regular expression, in RE2's syntax, that the whole value or each item must match."""
    pattern_message: Annotated[str, Field(min_length=1, max_length=300)] | None = None
    """A sentence that launchers read in place of the pattern, such as `Use a ticket number like T-42.`"""
    min: float | None = None
    """The minimum: of a number's value, of a text's characters, of a list's items, or of a file's bytes."""
    max: float | None = None
    """The maximum, counted as for `min`."""
    use: Annotated[Use, Field(alias="as")] = "var"
    """What the value sets: a variable, that field of the Job, or the git `ref`. `limit` sets `hostPattern`."""

    @property
    def offers_hosts(self) -> bool:
        return bool(self.choices_from and self.choices_from.hosts)

    @property
    def takes_any_pattern(self) -> bool:
        """Whether the hosts on offer are only suggestions. That is safe, as a pattern can only narrow the hosts."""
        return self.offers_hosts and self.use == "limit"

    @property
    def narrows_hosts(self) -> bool:
        return self.use in ("hosts", "limit")

    @property
    def is_required(self) -> bool:
        """Whether a value must be given. That is known for one with `onlyIf` only once its condition is resolved."""
        return self.default is None and not self.optional and not self.only_if

    @property
    def is_encrypted(self) -> bool:
        """Whether the value is encrypted for one Launch, and so reaches a Job only through its inputs."""
        return self.type in ("secret", "file")

    @property
    def depends_on(self) -> list[str]:
        return list(dict.fromkeys(rule.parameter for rule in (self.only_if, self.choices_by) if rule))

    @property
    def has_choices(self) -> bool:
        return bool(self.choices or self.choices_from or self.choices_by)

    @property
    def listed_choices(self) -> list[Any] | None:
        """Every choice that the Template itself lists, whatever the values of other parameters."""
        return all_choices(self.choices_by.choices) if self.choices_by and self.choices_by.choices else self.choices


class FoundChoices(Model):
    parameter: str
    """The parameter's name."""
    values: Choices
    """The values that the parameter offers now."""
    by: dict[str, Choices] | None = None
    """With `choicesBy`, the values for each value of the other parameter. `values` is then empty."""

    @classmethod
    def of(cls, parameter: str, found: Found) -> Self:
        if isinstance(found, dict):
            return cls(parameter=parameter, values=[], by=found)
        return cls(parameter=parameter, values=found)

    @property
    def offered(self) -> Found:
        return self.values if self.by is None else self.by
