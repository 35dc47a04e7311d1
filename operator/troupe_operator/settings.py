"""The operator's settings, each read from the environment variable of its name."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, FilePath, IPvAnyNetwork, field_validator, model_validator
from pydantic_settings import NoDecode

from troupe_core.api.common import NamespaceName
from troupe_core.runtime.settings import DatabaseUrl, Key, Period, Port, Settings, Size, Words, words


class OperatorSettings(Settings):
    database_url: DatabaseUrl
    """Required: the ledger, as `postgresql://USER:PASSWORD@HOST/DATABASE`."""
    encryption_secret: Key
    """Required, at least 16 characters: seals Jobs' secrets in the ledger."""
    rte_queue_minutes: Annotated[float, Field(ge=0, le=1e7)] = 60
    """Longest wait for a slot; 0 is forever."""
    watch_namespaces: Words = []  # noqa: RUF012
    """Namespaces to serve besides its own, or `*`."""
    operator_namespace: NamespaceName | None = None
    """Its own namespace. Omitted: the pod's, or the kubeconfig's."""
    log_port: Port = 8001
    """The port that serves output, and nothing else."""
    log_service: str = "troupe-logs"
    """The Service in front of that port, for `status.log`."""
    socket_port: Port = 8443
    """The port that outbound RTEs dial. It opens only with `TLS_CERT_FILE`."""
    tls_cert_file: FilePath | None = None
    """The certificate for that port."""
    tls_key_file: FilePath | None = None
    """Its key."""
    socket_lease_seconds: Period = 600
    """The longest lease that a socket RTE gets, whatever its `RTE_LEASE_SECONDS`."""
    socket_output_size: Size = 2 * 2**30
    """Output that socket RTEs may store for one Job. Past it, only a marker and the results are stored."""
    allow_joining: bool = False
    """Let outbound RTEs that no Runner names ask to join."""
    join_request_seconds: Period = 3600
    """How long a request to join waits for approval."""
    webhook_port: Port | None = None
    """The port that serves the Templates' webhooks. Omitted: none."""
    console_url: Annotated[str, Field(pattern=r"^https?://[^\s#?]+$")] | None = None
    """Where the team's page is. Messages then have a link in place of a command."""
    notify_allowed_networks: Annotated[list[IPvAnyNetwork], NoDecode, BeforeValidator(words)] = []  # noqa: RUF012
    """Loopback or link-local networks that Notifiers may send to, such as a sidecar's `127.0.0.1/32`."""
    runner_down_seconds: Period = 60
    """How long a runner must lack replicas before Notifiers tell of it."""
    offer_seconds: Period = 10
    """Time between offers to a runner that is full."""
    poll_seconds: Period = 1
    """Time between looks at the ledger, which make up for lost notifications."""
    sweep_seconds: Period = 300
    """Time between searches for Jobs whose deletion was missed."""
    watch_timeout_seconds: Period = 70
    """Silence after which a watch is reopened."""
    runner_expiry_seconds: Period = 600
    """Silence after which a self-registered runner is removed."""
    keep_deleted_seconds: Annotated[float, Field(ge=0, le=1e9)] = 86400
    """The least time for which a record and output outlive their deleted Job, whatever its namespace's History says."""
    ledger_size: Size | None = None
    """The database's room. Past 80%, the oldest archived output goes; past 90%, new Jobs wait. Omitted: no limit."""
    keep_learned_seconds: Annotated[float, Field(ge=0, le=1e9)] = 7 * 86400
    """How long a Job that has not succeeded keeps, sealed, what its hosts had learned, for `rerun --failed`."""

    @model_validator(mode="after")
    def _joining_has_a_listener(self) -> Self:
        if self.allow_joining and not self.tls_cert_file:
            raise ValueError("TLS_CERT_FILE: is required with ALLOW_JOINING")
        return self

    @field_validator("watch_namespaces")
    @classmethod
    def _names(cls, names: list[str]) -> list[str]:
        if wrong := [name for name in names if name != "*" and not name.replace("-", "").isalnum()]:
            raise ValueError(f"'{wrong[0]}' is not a namespace")
        return names
