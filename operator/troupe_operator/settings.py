"""The operator's settings. Each field is read from the environment variable with its name in capitals.

The fields' docstrings become the table in docs/reference/settings.md. An RTE is the program that runs Ansible. A socket
RTE has no access to the database, and talks to the operator over a WebSocket instead.
"""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, FilePath, IPvAnyNetwork, field_validator, model_validator
from pydantic_settings import NoDecode

from troupe_core.api.common import NamespaceName
from troupe_core.runtime.settings import DatabaseUrl, Key, Period, Port, Settings, Size, Words, split_words


class OperatorSettings(Settings):
    database_url: DatabaseUrl
    """Required: the PostgreSQL database, as `postgresql://USER:PASSWORD@HOST/DATABASE`."""
    encryption_secret: Key
    """Required, at least 16 characters: the key that encrypts Jobs' secrets in the database."""
    rte_queue_minutes: Annotated[float, Field(ge=0, le=1e7)] = 60
    """How long a Job may wait for a free slot on an RTE before it fails. With 0, it waits for ever."""
    watch_namespaces: Words = []  # noqa: RUF012
    """The namespaces to serve besides the operator's own, or `*` for all."""
    operator_namespace: NamespaceName | None = None
    """The operator's own namespace. Omitted: the pod's, or the kubeconfig's."""
    log_port: Port = 8001
    """The port that serves Jobs' output."""
    log_service: str = "troupe-logs"
    """The name of the Service in front of `LOG_PORT`. Clients learn it from a Job's `status.log`."""
    socket_port: Port = 8443
    """The port that outbound RTEs dial. It opens only with `TLS_CERT_FILE`."""
    tls_cert_file: FilePath | None = None
    """The certificate for `SOCKET_PORT`."""
    tls_key_file: FilePath | None = None
    """The private key of `TLS_CERT_FILE`."""
    socket_lease_seconds: Period = 600
    """The longest lease that a socket RTE gets, whatever its `RTE_LEASE_SECONDS`."""
    socket_output_size: Size = 2 * 2**30
    """How much output socket RTEs may store for one Job. Beyond that, only a marker and the results are stored."""
    allow_joining: bool = False
    """Lets an outbound RTE that has no Runner yet ask to join."""
    join_request_seconds: Period = 3600
    """How long a request to join waits for approval."""
    webhook_port: Port | None = None
    """The port that serves the Templates' webhooks. Omitted: none."""
    console_url: Annotated[str, Field(pattern=r"^https?://[^\s#?]+$")] | None = None
    """The console's address. With it, notifications have a link in place of a command."""
    notify_allowed_networks: Annotated[list[IPvAnyNetwork], NoDecode, BeforeValidator(split_words)] = []  # noqa: RUF012
    """Loopback or link-local networks that Notifiers may send to, such as a sidecar's `127.0.0.1/32`."""
    runner_down_seconds: Period = 60
    """How long a runner must lack replicas before Notifiers report it as down."""
    offer_seconds: Period = 10
    """The time between offers of work to a runner that has no free slot."""
    poll_seconds: Period = 1
    """The time between polls of the database, which make up for any lost PostgreSQL NOTIFY."""
    sweep_seconds: Period = 300
    """The time between searches for Jobs whose deletion was missed."""
    watch_timeout_seconds: Period = 70
    """How long a Kubernetes watch may be silent before it is reopened."""
    runner_expiry_seconds: Period = 600
    """How long a self-registered runner's RTEs may be silent before the runner is removed."""
    keep_deleted_seconds: Annotated[float, Field(ge=0, le=1e9)] = 86400
    """How long, at least, a deleted Job's record and output are kept, whatever its namespace's History says."""
    ledger_size: Size | None = None
    """The database's size limit, if any. At 80%, the oldest archived output is deleted. At 90%, new Jobs wait."""
    keep_learned_seconds: Annotated[float, Field(ge=0, le=1e9)] = 7 * 86400
    """How long an unsuccessful Job keeps its hosts' variables and facts, encrypted, for `rerun --failed`."""

    @model_validator(mode="after")
    def _check_joining_has_certificate(self) -> Self:
        if self.allow_joining and not self.tls_cert_file:
            raise ValueError("TLS_CERT_FILE: is required with ALLOW_JOINING")
        return self

    @field_validator("watch_namespaces")
    @classmethod
    def _check_namespaces(cls, names: list[str]) -> list[str]:
        if wrong := [name for name in names if name != "*" and not name.replace("-", "").isalnum()]:
            raise ValueError(f"'{wrong[0]}' is not a namespace")
        return names
