"""Building blocks of the resource models."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

ObjectName = Annotated[str, Field(max_length=253, pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")]
UID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
Uid = Annotated[str, Field(max_length=36, pattern=f"^{UID}$")]
# It becomes the value of a label.
ShortName = Annotated[str, Field(max_length=63, pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")]
NamespaceName = Annotated[str, Field(max_length=63, pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")]
# Text that ends up in a command line or the environment, where NUL cannot go.
Argument = Annotated[str, Field(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]
# Kubernetes keeps whole seconds.
Moment = Annotated[datetime, AfterValidator(lambda moment: moment.astimezone(UTC).replace(microsecond=0))]
Labels = Annotated[dict[str, Annotated[str, Field(max_length=4096)]], Field(max_length=64)]
ANY_FIELDS = "x-kubernetes-preserve-unknown-fields"
AnyValue = Annotated[Any, Field(json_schema_extra={ANY_FIELDS: True})]
INT32 = 2**31 - 1


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, populate_by_name=True, serialize_by_alias=True, use_attribute_docstrings=True
    )

    def wire(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)


def validations(*checks: tuple[str, str]) -> dict[str, Any]:
    """CEL rules, each with its message, as the part of a schema that has the API server enforce them."""
    return {"x-kubernetes-validations": [{"rule": rule, "message": message} for rule, message in checks]}


def rules(*checks: tuple[str, str]) -> ConfigDict:
    """The same, for a whole model."""
    return ConfigDict(json_schema_extra=validations(*checks))


def _immutability(kind: str, names: list[str]) -> dict[str, str]:
    """A rule for the spec, because a rule on a field does not see that field's removal.

    The API server runs it at every write, status included, and copies the spec's schema for each field that it reads.
    So it is one rule, which first compares the whole.
    """
    # `dyn` reaches `vars`, whose values have no type. The lists spare it a cost estimate that would have no bound.
    test = "(has({new}) ? has({old}) && [{new}] == [{old}] : !has({old}))"
    kept = {name: test.format(new=f"dyn(self).{name}", old=f"dyn(oldSelf).{name}") for name in names}
    first_changed = "".join(f"!{kept[name]} ? '{name}' : " for name in names)
    return {
        "rule": f"self == oldSelf || {' && '.join(kept.values())}",
        "messageExpression": f"({first_changed}'spec') + ' cannot change; create a new {kind}'",
    }


def freeze(spec: dict[str, Any], kind: str, *, mutable: tuple[str, ...]) -> None:
    """Makes the schema of a spec refuse any change but to these fields, of which `abort` only turns true."""
    fields = spec["properties"]
    # As maps: of an object's unknown fields, the API server would take a renamed one for unchanged.
    for field in (field for field in fields.values() if field.pop(ANY_FIELDS, False)):
        field["additionalProperties"] = {ANY_FIELDS: True, "nullable": True}
    spec["x-kubernetes-validations"].append(_immutability(kind, [name for name in fields if name not in mutable]))
    # Removing `abort` gives it its default, so its own rule sees that too.
    fields["abort"] |= validations(("self || !oldSelf", "an abort cannot be taken back"))


def exactly_one(*fields: str) -> tuple[str, str]:
    present = ", ".join(f"has(self.{field})" for field in fields)
    return f"[{present}].filter(given, given).size() == 1", f"set exactly one of {', '.join(fields)}"


class Ref(Model):
    name: ObjectName
    """Name of the object, in the same namespace."""


class Condition(Model):
    type: str
    """What the condition is about."""
    status: Literal["True", "False"]
    """Whether it holds."""
    reason: str
    """The cause, as one word."""
    message: str
    """The cause, as a sentence."""
    last_transition_time: Moment
    """When `status` last changed."""


class Status(Model):
    observed_generation: int = -1
    """The generation that this status describes; -1 until the operator has seen the object."""
    conditions: list[Condition] | None = None
    """Conditions in the form that `kubectl wait`, Helm and Flux read."""
