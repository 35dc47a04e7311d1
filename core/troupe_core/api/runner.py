"""The Runner resource, which describes a pool: the replicas of one RTE, the program that runs Ansible."""

from typing import Annotated, Literal

from pydantic import Field

from troupe_core import GROUP
from troupe_core.api.common import Model, Moment, NamespaceName, ObjectName, Ref, Status, rules
from troupe_core.api.resource import Column, Resource

Mode = Literal["Database", "Outbound", "Inbound"]
# When an RTE joins by itself, the operator creates its Runner with these two hashes of the RTE's token.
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
    """The minimum number of replicas."""
    max_replicas: Annotated[int, Field(ge=1, le=1000)] = 10
    """The maximum number of replicas."""
    scale_down_seconds: Annotated[int, Field(ge=0, le=86400)] = 300
    """How long replicas must have been unneeded before the Deployment is scaled down."""


class Fetcher(Model):
    name: ObjectName
    """Name of the Runner."""
    namespace: NamespaceName | None = None
    """That Runner's namespace, if it differs from this Runner's."""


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
    """`Database`: RTEs connect to PostgreSQL. `Outbound`: RTEs connect to the operator. `Inbound`: the reverse."""
    url: Annotated[str, Field(max_length=512, pattern=r"^https?://[^\s/@?#]+(/[^\s?#]*)?$")] | None = None
    """The address that reaches the RTEs. In database mode it equals their `RTE_URL`."""
    token_secret_ref: TokenRef | None = None
    """The Secret with the RTEs' `RTE_TOKEN`. For `Inbound`, its `ca.crt` is the CA to trust."""
    default: bool = False
    """Run the Jobs that name no Runner. If a namespace has several defaults, the oldest is used."""
    unavailable_policy: Literal["Fail", "Wait"] = "Fail"
    """When nothing answers at `url`, `Fail` fails new Jobs at once, and `Wait` only after `RTE_QUEUE_MINUTES`."""
    suspend: bool = False
    """Start no new runs."""
    approved: bool = True
    """False on the Runner of an RTE that has asked to join. That RTE gets no work until this is true."""
    allowed_namespaces: Annotated[list[Annotated[str, Field(max_length=63)]], Field(max_length=1000)] | None = None
    """Other namespaces that may use this Runner, or `*`. They then share its pods and trust each other."""
    pooled: bool | None = None
    """With `Outbound` or `Inbound`, let all RTEs run Jobs. Otherwise only the newest does, and the others stand by."""
    sources_from: Fetcher | None = None
    """A Runner that fetches git and Galaxy for this one, and alone gets the git credential. It must allow the Job."""
    autoscaling: Autoscaling | None = None
    """Scale a Deployment of RTEs with the length of the queue."""


class ReplicaStatus(Model):
    """One live replica of the pool."""

    id: str
    """The replica's name, `rte-<hostname>-<port>`."""
    version: str
    """The replica's version of Troupe."""
    ansible: str
    """The replica's version of ansible-core. It is empty if the replica has found none."""
    python: str | None = None
    """The version of the Python that runs Ansible."""
    engine_error: str | None = None
    """Why the replica cannot run Ansible, as with an unsuitable execution environment. It then gets no runs."""
    sandbox: str
    """`landlock-<ABI>`, or `none` where the kernel lacks Landlock."""
    slots: int
    """How many runs the replica takes at once (`RTE_MAX_JOBS`). 0 means no limit."""
    running: int
    """The number of runs in progress on the replica."""
    draining: bool
    """Whether the replica is shutting down."""
    standby: bool | None = None
    """Whether the replica waits to take over from a newer one, in a Runner that is not `pooled`."""
    disconnected: bool | None = None
    """Whether the replica's socket has closed, although its lease has not yet expired."""
    silent: bool | None = None
    """Whether the replica's heartbeat is overdue, although its lease has not yet expired."""
    silent_after_seconds: int | None = None
    """The age at which a heartbeat is overdue: a third of the replica's lease, plus two seconds."""
    heartbeat_time: Moment
    """The latest heartbeat. It is rounded down to the minute, unless the replica is `silent` or `disconnected`."""
    start_time: Moment | None = None
    """The replica's first heartbeat."""

    @property
    def is_responding(self) -> bool:
        return not (self.silent or self.disconnected)

    @property
    def unavailable_reason(self) -> str | None:
        """Why the replica gets no new runs, as one word, or None if it gets them."""
        causes = {
            "Disconnected": self.disconnected,
            "Silent": self.silent,
            "EngineUnavailable": self.engine_error,
            "Draining": self.draining,
            "Standby": self.standby,
        }
        return next((word for word, holds in causes.items() if holds), None)


class StoppedReplica(Model):
    id: str
    """The replica's name, `rte-<hostname>-<port>`."""
    heartbeat_time: Moment
    """The replica's last heartbeat."""
    lost: bool
    """True if the replica's lease expired, and false if it shut down cleanly."""


class RunnerStatus(Status):
    ready_replicas: int | None = None
    """The number of replicas that accept runs."""
    slots: int | None = None
    """How many runs those replicas take at once. Omitted when one of them has no limit."""
    running: int | None = None
    """Runs in progress."""
    queued: int | None = None
    """Runs that wait only for a free slot."""
    engine_error: str | None = None
    """Why no replica can run Ansible. It stays while the pool has no replicas, until one can run Ansible again."""
    fingerprint: str | None = None
    """A hash of the Runner's token. An RTE logs the hash of its own token at start, so you can compare them."""
    members: list[ReplicaStatus] | None = None
    """The first 200 live replicas."""
    stopped: list[StoppedReplica] | None = None
    """The latest 20 replicas that have stopped within the last hour."""

    @property
    def working(self) -> list[ReplicaStatus]:
        return [one for one in self.members or [] if one.is_responding and not (one.draining or one.engine_error)]

    @property
    def missing_replicas(self) -> int:
        """The number of replicas that were lost or do not respond, and that no newer replica has replaced."""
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
        """Whether an RTE created this Runner by joining, so that the fingerprint annotation stands for its token.

        Anyone can copy a fingerprint. It therefore counts only in `Outbound` mode, where the RTE must present the token
        itself.
        """
        is_outbound_without_secret = self.spec.mode == "Outbound" and not self.spec.token_secret_ref
        return is_outbound_without_secret and bool(self.metadata.annotations.get(FINGERPRINT_ANNOTATION))

    @property
    def sources_from(self) -> str | None:
        """The Runner that fetches sources for this one, as `namespace/name`."""
        fetcher = self.spec.sources_from
        return f"{fetcher.namespace or self.namespace}/{fetcher.name}" if fetcher else None
