"""The field types, base classes and CEL validation rules from which the resource models are built."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

ObjectName = Annotated[str, Field(max_length=253, pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")]
UID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
Uid = Annotated[str, Field(max_length=36, pattern=f"^{UID}$")]
# A name that is also used as the value of a label, which Kubernetes limits to 63 characters.
ShortName = Annotated[str, Field(max_length=63, pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")]
NamespaceName = Annotated[str, Field(max_length=63, pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")]
# Text that ends up in a command line or the environment, where NUL cannot go.
Argument = Annotated[str, Field(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]
Labels = Annotated[dict[str, Annotated[str, Field(max_length=4096)]], Field(max_length=64)]
ANY_FIELDS = "x-kubernetes-preserve-unknown-fields"
AnyValue = Annotated[Any, Field(json_schema_extra={ANY_FIELDS: True})]
INT32 = 2**31 - 1


def round_to_second(moment: datetime) -> datetime:
    """Rounds down as Kubernetes does, so that a new status compares equal to the stored one."""
    try:
        return moment.astimezone(UTC).replace(microsecond=0)
    except OverflowError as error:  # Pydantic reports only a ValueError as a mistake in the input.
        raise ValueError(error) from None


Moment = Annotated[datetime, AfterValidator(round_to_second)]


class Model(BaseModel):
    """The base of all resource models. Fields are snake_case in Python and camelCase in JSON."""

    model_config = ConfigDict(
        alias_generator=to_camel, populate_by_name=True, serialize_by_alias=True, use_attribute_docstrings=True
    )

    def wire(self) -> dict[str, Any]:
        """Returns the model as the JSON that the API server takes, without the fields that are None."""
        return self.model_dump(mode="json", exclude_none=True)


def validations(*checks: tuple[str, str]) -> dict[str, Any]:
    """Turns pairs of a CEL rule and its error message into the schema keyword that the API server enforces."""
    return {"x-kubernetes-validations": [{"rule": rule, "message": message} for rule, message in checks]}


def rules(*checks: tuple[str, str]) -> ConfigDict:
    """Returns a `model_config` that attaches pairs of a CEL rule and its error message to a whole model."""
    return ConfigDict(json_schema_extra=validations(*checks))


def _build_immutability_rule(kind: str, names: list[str]) -> dict[str, str]:
    """Builds the CEL rule that refuses a change to any of the named fields.

    The rule is on the spec, because a rule on a field does not run when that field is removed. The API server runs it
    at every write, also of status, and copies the spec's schema for each field that it reads. To keep that cheap there
    is a single rule, which first compares the whole spec.
    """
    # `dyn` is needed for `vars`, whose values have no type. Comparing one-item lists avoids an unbounded cost estimate,
    # for which the API server would reject the CRD.
    test = "(has({new}) ? has({old}) && [{new}] == [{old}] : !has({old}))"
    is_unchanged = {name: test.format(new=f"dyn(self).{name}", old=f"dyn(oldSelf).{name}") for name in names}
    first_changed = "".join(f"!{is_unchanged[name]} ? '{name}' : " for name in names)
    return {
        "rule": f"self == oldSelf || {' && '.join(is_unchanged.values())}",
        "messageExpression": f"({first_changed}'spec') + ' cannot change; create a new {kind}'",
    }


def freeze(spec: dict[str, Any], kind: str, *, mutable: tuple[str, ...]) -> None:
    """Changes a spec's schema so that only the `mutable` fields may change, and `abort` only from false to true."""
    fields = spec["properties"]
    # Free-form objects are declared as maps. Otherwise the API server would not notice that a key was renamed.
    for field in (field for field in fields.values() if field.pop(ANY_FIELDS, False)):
        field["additionalProperties"] = {ANY_FIELDS: True, "nullable": True}
    immutable = [name for name in fields if name not in mutable]
    spec["x-kubernetes-validations"].append(_build_immutability_rule(kind, immutable))
    # Removing `abort` resets it to its default, false, so this rule on the field refuses that too.
    fields["abort"] |= validations(("self || !oldSelf", "an abort cannot be taken back"))


def exactly_one(*fields: str) -> tuple[str, str]:
    """Returns the CEL rule, and its message, that exactly one of these fields is set."""
    present = ", ".join(f"has(self.{field})" for field in fields)
    return f"[{present}].filter(given, given).size() == 1", f"set exactly one of {', '.join(fields)}"


class Ref(Model):
    """A reference to another object in the same namespace."""

    name: ObjectName
    """Name of the object, in the same namespace."""


class Condition(Model):
    type: str
    """What the condition is about."""
    status: Literal["True", "False"]
    """Whether the condition holds."""
    reason: str
    """The cause, as one word."""
    message: str
    """The cause, as a sentence."""
    last_transition_time: Moment
    """When `status` last changed."""


class Status(Model):
    """The fields that the status of every kind has."""

    observed_generation: int = -1
    """The generation that this status describes; -1 until the operator has seen the object."""
    conditions: list[Condition] | None = None
    """Conditions in the form that `kubectl wait`, Helm and Flux read."""
