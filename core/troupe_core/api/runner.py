"""The Runner resource."""

from typing import Annotated, Literal

from pydantic import Field

from troupe_core import GROUP
from troupe_core.api.common import Model, Moment, NamespaceName, ObjectName, Ref, Status, rules
from troupe_core.api.resource import Column, Resource

Mode = Literal["Database", "Outbound", "Inbound"]
# The operator puts both on a Runner whose RTE has joined.
FINGERPRINT_ANNOTATION = f"{GROUP}/fingerprint"
PROOF_ANNOTATION = f"{GROUP}/join-proof"


class TokenRef(Model):
    name: ObjectName
    """Name of a Secret labelled `troupe.run/use: runner`."""
    key: Annotated[str, Field(max_length=253, pattern=r"^[-._a-zA-Z0-9]+$")] = "token"
    """The key that holds the token."""


class Autoscaling(Model):
    model_config = rules(("self.minReplicas <= self.maxReplicas", "minReplicas must not exceed maxReplicas"))

    deployment_ref: Ref
    """The Deployment of RTE replicas."""
    min_replicas: Annotated[int, Field(ge=0, le=1000)] = 0
    """Fewest replicas."""
    max_replicas: Annotated[int, Field(ge=1, le=1000)] = 10
    """Most replicas."""
    scale_down_seconds: Annotated[int, Field(ge=0, le=86400)] = 300
    """How long replicas must have been spare before they go."""


class Fetcher(Model):
    name: ObjectName
    """Name of the Runner."""
    namespace: NamespaceName | None = None
    """Its namespace, if not this Runner's."""


class RunnerSpec(Model):
    model_config = rules(
        ("self.mode == 'Outbound' || has(self.url)", "url is required unless mode is Outbound"),
        ("self.mode != 'Inbound' || has(self.tokenSecretRef)", "an Inbound Runner needs tokenSecretRef"),
        ("self.mode != 'Inbound' || self.url.startsWith('https://')", "an Inbound Runner's url must be https"),
        (
            "self.mode == 'Database' || !has(self.autoscaling) || has(self.pooled) && self.pooled",
            "a socket Runner can autoscale only if it is pooled",
        ),
    )

    mode: Mode = "Database"
    """`Database`: RTEs use the ledger. `Outbound`: the RTE dials the operator. `Inbound`: the operator dials it."""
    url: Annotated[str, Field(max_length=512, pattern=r"^https?://[^\s/@?#]+(/[^\s?#]*)?$")] | None = None
    """The address that reaches the RTEs. In database mode it equals their `RTE_URL`."""
    token_secret_ref: TokenRef | None = None
    """Their `RTE_TOKEN`; for `Inbound`, the Secret's `ca.crt` is the CA to trust."""
    default: bool = False
    """Take the Jobs that name no Runner. Of several defaults in a namespace, the oldest does."""
    unavailable_policy: Literal["Fail", "Wait"] = "Fail"
    """When nothing answers at `url`, `Fail` ends new Jobs at once and `Wait` after `RTE_QUEUE_MINUTES`."""
    suspend: bool = False
    """Take no new runs."""
    approved: bool = True
    """False on a socket RTE that asked to join. It gets no work until this is true."""
    allowed_namespaces: Annotated[list[Annotated[str, Field(max_length=63)]], Field(max_length=1000)] | None = None
    """Other namespaces that may use this Runner, or `*`. They then share its pods and trust each other."""
    pooled: bool | None = None
    """In the socket modes, all its RTEs take runs. Otherwise the newest does, and the others stand by."""
    sources_from: Fetcher | None = None
    """A Runner that fetches git and Galaxy for this one, and alone gets the git credential. It must admit the Job."""
    autoscaling: Autoscaling | None = None
    """Scale a Deployment with the queue."""


class Member(Model):
    id: str
    """`rte-<hostname>-<port>`."""
    version: str
    """Its version of Troupe."""
    ansible: str
    """Its version of ansible-core."""
    sandbox: str
    """`landlock-<ABI>`, or `none` where the kernel lacks Landlock."""
    slots: int
    """Its `RTE_MAX_JOBS`; 0 is no limit."""
    running: int
    """Runs that it holds."""
    draining: bool
    """Whether it is shutting down."""
    standby: bool | None = None
    """It takes over if the newer RTE of a runner that is not `pooled` goes."""
    disconnected: bool | None = None
    """Its socket has closed, and its lease has not yet ended."""
    silent: bool | None = None
    """Its heartbeat is overdue, and its lease has not yet ended."""
    silent_after_seconds: int | None = None
    """The age at which its heartbeat is overdue: a third of its lease, and two seconds."""
    heartbeat_time: Moment
    """Its latest heartbeat. Unless it is `silent` or `disconnected`, this is rounded down to the minute."""
    start_time: Moment | None = None
    """Its first heartbeat."""

    @property
    def is_responding(self) -> bool:
        return not (self.silent or self.disconnected)

    @property
    def aside(self) -> str | None:
        """Why it takes no runs."""
        causes = {
            "Disconnected": self.disconnected,
            "Silent": self.silent,
            "Draining": self.draining,
            "Standby": self.standby,
        }
        return next((word for word, holds in causes.items() if holds), None)


class StoppedMember(Model):
    id: str
    """`rte-<hostname>-<port>`."""
    heartbeat_time: Moment
    """Its last heartbeat."""
    lost: bool
    """Its lease ran out. Otherwise it shut down in good order."""


class RunnerStatus(Status):
    ready_replicas: int | None = None
    """Replicas that take runs."""
    slots: int | None = None
    """Slots on those replicas. Omitted when one has no limit."""
    running: int | None = None
    """Runs in progress."""
    queued: int | None = None
    """Runs that lack only a slot."""
    fingerprint: str | None = None
    """Identifies the token. An RTE prints the same at start."""
    members: list[Member] | None = None
    """The first 200 live replicas."""
    stopped: list[StoppedMember] | None = None
    """The latest 20 replicas that have stopped within the last hour."""

    @property
    def working(self) -> list[Member]:
        return [one for one in self.members or [] if one.is_responding and not one.draining]

    @property
    def missing_replicas(self) -> int:
        """The replicas that were lost or do not respond, less those that a later one has replaced."""
        losses = [one.heartbeat_time for one in self.stopped or [] if one.lost]
        losses += [one.heartbeat_time for one in self.members or [] if not (one.is_responding or one.draining)]
        losses.sort()
        for start in sorted(one.start_time for one in self.working if one.start_time):
            if losses and losses[0] < start:
                del losses[0]
        return len(losses)


class Runner(Resource[RunnerSpec, RunnerStatus]):
    """A pool of RTE replicas that runs Jobs."""

    spec_model, status_model = RunnerSpec, RunnerStatus
    spec_description = "How to reach the pool and who may use it."
    operator_verbs = ("create", "patch", "delete")
    is_editable = False
    columns = (
        Column("Mode", ".spec.mode"),
        Column("Default", ".spec.default", "boolean"),
        Column("Replicas", ".status.readyReplicas", "integer"),
        Column("Slots", ".status.slots", "integer"),
        Column("Running", ".status.running", "integer"),
        Column("Queued", ".status.queued", "integer"),
        Column("State", '.status.conditions[?(@.type=="Reconciling")].reason'),
        Column("URL", ".spec.url", wide=True),
        Column("Fingerprint", ".status.fingerprint", wide=True),
    )

    @property
    def has_joined(self) -> bool:
        """Anyone can copy a fingerprint, so it stands for the token only where an RTE must then show that token."""
        is_dialled = self.spec.mode == "Outbound" and not self.spec.token_secret_ref
        return is_dialled and bool(self.metadata.annotations.get(FINGERPRINT_ANNOTATION))

    @property
    def sources_from(self) -> str | None:
        """As `namespace/name`."""
        fetcher = self.spec.sources_from
        return f"{fetcher.namespace or self.namespace}/{fetcher.name}" if fetcher else None
