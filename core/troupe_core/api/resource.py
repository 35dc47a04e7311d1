"""The base class of all kinds: a typed view of an object's JSON, and the facts that the CRD and the chart need."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar, cast

from pydantic import ValidationError

from troupe_core import ABORTED_BY, API_VERSION, MAX_NAME_CHARS, UID_ANNOTATION
from troupe_core.api.common import Model, Status

Body = dict[str, Any]
"""An object, or part of one, as the JSON that the API server takes and returns."""
SpecT = TypeVar("SpecT", bound=Model)
StatusT = TypeVar("StatusT", bound=Status)


class Owner(Model):
    """An entry of `metadata.ownerReferences`."""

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
    """A column of `kubectl get`."""

    name: str
    path: str
    type: str = "string"
    wide: bool = False


class Resource(Generic[SpecT, StatusT]):
    """One Kubernetes object, whose spec and status are parsed on first use.

    Each subclass defines the kind of its own name. The subclass's docstring and `spec_description` become descriptions
    in the CRD.
    """

    kind: ClassVar[str]
    plural: ClassVar[str]
    """The default is the kind in lower case, with an s."""
    short_name: ClassVar[str]
    """The default is a t and the kind in lower case, as in `tjob`."""
    spec_model: type[SpecT]
    status_model: type[StatusT]
    spec_description: ClassVar[str]
    columns: ClassVar[tuple[Column, ...]] = ()
    selectable: ClassVar[tuple[str, ...]] = ()
    """Paths that a field selector may name."""
    name_limit: ClassVar[int] = 253
    operator_verbs: ClassVar[tuple[str, ...]] = ()
    """The RBAC verbs that the chart grants the operator, besides reading the kind and writing its status."""
    is_editable: ClassVar[bool] = True
    """Whether Kubernetes' built-in `edit` role may change objects of this kind."""

    def __init_subclass__(cls) -> None:
        cls.kind, cls.plural = cls.__name__, vars(cls).get("plural", f"{cls.__name__.lower()}s")
        cls.short_name = vars(cls).get("short_name", f"t{cls.__name__.lower()}")

    @classmethod
    def short_names(cls) -> list[str]:
        is_regular = cls.short_name == f"t{cls.kind.lower()}"
        return [cls.short_name, f"t{cls.plural}" if is_regular else f"{cls.short_name}s"]

    @classmethod
    def refine_schema(cls, spec: Body) -> None:
        """Lets a subclass add rules to the spec's schema that the Pydantic model cannot express."""

    def __init__(self, body: Body) -> None:
        self.body = body
        """The original JSON. Copy and print this, since the models drop the fields of a newer release."""
        self.metadata = Metadata.model_validate(body["metadata"])
        self.namespace, self.name, self.uid = self.metadata.namespace, self.metadata.name, self.metadata.uid
        self.key = f"{self.namespace}/{self.name}"

    @cached_property
    def _parsed_spec(self) -> tuple[SpecT, str | None]:
        given = self.body["spec"]
        try:
            return self.spec_model.model_validate(given), None
        except ValidationError as invalid:
            problems = (f"spec.{'.'.join(map(str, error['loc']))}: {error['msg']}" for error in invalid.errors())
            scalars = {name: value for name, value in given.items() if not isinstance(value, dict | list)}
            return cast(SpecT, self.spec_model.model_construct(**scalars)), "; ".join(problems)

    @property
    def spec(self) -> SpecT:
        """The parsed spec.

        If it has a `spec_error`, only scalar fields are set: enough to abort or delete the object.
        """
        return self._parsed_spec[0]

    @property
    def spec_error(self) -> str | None:
        """Why the model rejects a spec that the API server accepted. Their regular expressions differ slightly."""
        return self._parsed_spec[1]

    @cached_property
    def status(self) -> StatusT:
        return self.status_model.model_validate(self.body.get("status", {}))

    def has_status(self, status: StatusT) -> bool:
        """Whether the object already has exactly this status."""
        return bool(status.wire() == self.body.get("status"))

    @property
    def is_seen(self) -> bool:
        """Whether the operator has written a status for the current spec."""
        return self.status.observed_generation == self.metadata.generation

    @property
    def state(self) -> tuple[str, str]:
        """The reason and the message of the object's conditions, which all have the same."""
        if not (self.is_seen and self.status.conditions):
            return "Unknown", "waiting for Troupe to pick it up"
        return self.status.conditions[0].reason, self.status.conditions[0].message

    @property
    def is_final(self) -> bool:
        """Whether the object has ended for good, so that the operator need not keep it in memory."""
        return False

    @property
    def intent(self) -> object:
        """A value that changes when a user asks for something new, and not when the operator writes status."""
        return self.uid, self.metadata.generation, self.metadata.annotations

    @property
    def is_copy(self) -> bool:
        """Whether the object was created from another one's manifest, as when a cluster backup is restored."""
        return self.metadata.annotations.get(UID_ANNOTATION, self.uid) != self.uid

    def printable_annotation(self, annotation: str) -> str | None:
        """Returns an annotation's value, such as a user's name, shortened. None if it is absent or not printable."""
        name = self.metadata.annotations.get(annotation, "")
        return name[:MAX_NAME_CHARS] if name and name.isprintable() else None

    @property
    def abort_message(self) -> str:
        return f"aborted by {by}" if (by := self.printable_annotation(ABORTED_BY)) else "aborted on request"

    def owner(self, kind: str) -> Owner | None:
        owners = (one for one in self.metadata.owner_references if (one.api_version, one.kind) == (API_VERSION, kind))
        # The API server accepts any text in an owner reference, even a NUL, which PostgreSQL cannot store.
        return next((one for one in owners if f"{one.name}{one.uid}".isprintable()), None)

    def as_owner(self) -> Body:
        return Owner(api_version=API_VERSION, kind=self.kind, name=self.name, uid=self.uid).wire()


AnyResource = Resource[Any, Any]
ResourceT = TypeVar("ResourceT", bound=AnyResource)
