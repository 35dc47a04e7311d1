"""What every kind has: its typed view of an object, and what its CRD and the chart need to know of it."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar, cast

from pydantic import ValidationError

from troupe_core import ABORTED_BY, API_VERSION, MAX_NAME_CHARS, UID_ANNOTATION
from troupe_core.api.common import Model, Status

Body = dict[str, Any]
"""JSON as the API server takes or gives it."""
SpecT = TypeVar("SpecT", bound=Model)
StatusT = TypeVar("StatusT", bound=Status)


class Owner(Model):
    api_version: str
    kind: str
    name: str
    uid: str


class Metadata(Model):
    namespace: str
    name: str
    uid: str
    generation: int
    resource_version: str
    creation_timestamp: datetime
    labels: dict[str, str] = {}  # noqa: RUF012
    annotations: dict[str, str] = {}  # noqa: RUF012
    owner_references: list[Owner] = []  # noqa: RUF012


@dataclass(frozen=True)
class Column:
    """Of `kubectl get`."""

    name: str
    path: str
    type: str = "string"
    wide: bool = False


class Resource(Generic[SpecT, StatusT]):
    """A subclass is a kind of its name. Its docstring and `spec_description` go into the CRD."""

    kind: ClassVar[str]
    plural: ClassVar[str]
    """By default the name with an s."""
    short_name: ClassVar[str]
    """By default the name after a t."""
    spec_model: type[SpecT]
    status_model: type[StatusT]
    spec_description: ClassVar[str]
    columns: ClassVar[tuple[Column, ...]] = ()
    selectable: ClassVar[tuple[str, ...]] = ()
    """Paths that a field selector may name."""
    name_limit: ClassVar[int] = 253
    operator_verbs: ClassVar[tuple[str, ...]] = ()
    """What the chart lets the operator do, besides reading it and writing its status."""
    is_editable: ClassVar[bool] = True
    """Whether Kubernetes' own `edit` role may change it."""

    def __init_subclass__(cls) -> None:
        cls.kind, cls.plural = cls.__name__, vars(cls).get("plural", f"{cls.__name__.lower()}s")
        cls.short_name = vars(cls).get("short_name", f"t{cls.__name__.lower()}")

    @classmethod
    def short_names(cls) -> list[str]:
        is_regular = cls.short_name == f"t{cls.kind.lower()}"
        return [cls.short_name, f"t{cls.plural}" if is_regular else f"{cls.short_name}s"]

    @classmethod
    def refine_schema(cls, spec: Body) -> None:
        """For rules that the spec's model cannot state."""

    def __init__(self, body: Body) -> None:
        self.body = body
        """For copying and printing, which must keep the fields of a newer release too."""
        self.metadata = Metadata.model_validate(body["metadata"])
        self.namespace, self.name, self.uid = self.metadata.namespace, self.metadata.name, self.metadata.uid
        self.key = f"{self.namespace}/{self.name}"

    @cached_property
    def _checked_spec(self) -> tuple[SpecT, str | None]:
        given = self.body["spec"]
        try:
            return self.spec_model.model_validate(given), None
        except ValidationError as invalid:
            problems = (f"spec.{'.'.join(map(str, error['loc']))}: {error['msg']}" for error in invalid.errors())
            plain = {name: value for name, value in given.items() if not isinstance(value, dict | list)}
            return cast(SpecT, self.spec_model.model_construct(**plain)), "; ".join(problems)

    @property
    def spec(self) -> SpecT:
        """With a `spec_error`, it has only its plain fields, which are enough to abort or delete the object."""
        return self._checked_spec[0]

    @property
    def spec_error(self) -> str | None:
        """The API server's check is not quite the model's: their regular expressions differ."""
        return self._checked_spec[1]

    @cached_property
    def status(self) -> StatusT:
        return self.status_model.model_validate(self.body.get("status", {}))

    def shows(self, status: StatusT) -> bool:
        return bool(status.wire() == self.body.get("status"))

    @property
    def is_seen(self) -> bool:
        return self.status.observed_generation == self.metadata.generation

    @property
    def state(self) -> tuple[str, str]:
        """The reason and the message that all its conditions share."""
        if not (self.is_seen and self.status.conditions):
            return "Unknown", "waiting for Troupe to pick it up"
        return self.status.conditions[0].reason, self.status.conditions[0].message

    @property
    def is_final(self) -> bool:
        """It will never need work again, so the operator does not keep it in memory."""
        return False

    @property
    def intent(self) -> object:
        """Differs when someone has asked for something new."""
        return self.uid, self.metadata.generation, self.metadata.annotations

    @property
    def is_copy(self) -> bool:
        """Of another object, as from a backup."""
        return self.metadata.annotations.get(UID_ANNOTATION, self.uid) != self.uid

    def signer(self, annotation: str) -> str | None:
        name = self.metadata.annotations.get(annotation, "")
        return name[:MAX_NAME_CHARS] if name and name.isprintable() else None

    @property
    def abort_message(self) -> str:
        return f"aborted by {by}" if (by := self.signer(ABORTED_BY)) else "aborted on request"

    def owner(self, kind: str) -> Owner | None:
        owners = (one for one in self.metadata.owner_references if (one.api_version, one.kind) == (API_VERSION, kind))
        # The API server takes any text here, even a NUL.
        return next((one for one in owners if f"{one.name}{one.uid}".isprintable()), None)

    def as_owner(self) -> Body:
        return Owner(api_version=API_VERSION, kind=self.kind, name=self.name, uid=self.uid).wire()


AnyResource = Resource[Any, Any]
ResourceT = TypeVar("ResourceT", bound=AnyResource)
