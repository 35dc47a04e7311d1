"""The RTE's settings, each read from the environment variable of its name."""

import os
import socket
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, DirectoryPath, Field, FilePath, model_validator

from troupe_core.runtime.settings import DatabaseUrl, Key, Period, Settings, Size, Words

# A Unix socket's path has room for 107 bytes, and ssh needs 57 of them for its own.
MAX_STATE_DIR_BYTES = 34


def _short(path: Path) -> Path:
    if len(bytes(path := path.resolve())) > MAX_STATE_DIR_BYTES:
        raise ValueError(f"must be at most {MAX_STATE_DIR_BYTES} bytes long, so that SSH control sockets fit in it")
    return path


Url = Annotated[str, Field(pattern=r"^https?://[^\s/]+"), AfterValidator(lambda url: url.rstrip("/"))]
PASS_ENV = (
    "PATH LANG LANGUAGE LC_* TZ *_PROXY *_proxy SSL_CERT_* *_CA_BUNDLE GIT_SSL_CAINFO AWS_REGION AWS_DEFAULT_REGION"
    " AWS_ROLE_* AWS_STS_* AWS_WEB_IDENTITY_* AWS_CONTAINER_* AZURE_AUTHORITY_HOST AZURE_CLIENT_ID AZURE_TENANT_ID"
    " AZURE_FEDERATED_TOKEN_FILE GOOGLE_APPLICATION_CREDENTIALS"
)


class RteSettings(Settings):
    rte_mode: Annotated[Literal["database", "outbound", "inbound"], BeforeValidator(str.lower)] = "database"
    """`database`, `outbound` or `inbound`."""
    rte_token: Key
    """At least 16 characters. Replicas that share it and `RTE_URL` are one runner."""
    rte_url: Url | None = None
    """Database mode: the address at which the operator reaches the replicas. Omitted: this host and `PORT`."""
    database_url: DatabaseUrl | None = None
    """Database mode, required: the ledger."""
    encryption_secret: Key | None = None
    """Database mode, required: the same as the operator's."""
    rte_register: bool = True
    """Database mode: register a runner, named after the host in `RTE_URL`, if none has this URL."""
    rte_name: Annotated[str, Field(pattern=r"^([a-z0-9][-a-z0-9]*/)?[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")] | None = None
    """Outbound mode, required: the Runner, as `NAME` or `NAMESPACE/NAME`."""
    app_url: Annotated[str, Field(pattern=r"^https://[^\s/]+")] | None = None
    """Outbound mode, required: the operator's socket listener, as `https://HOST:PORT`."""
    rte_join_token: str | None = None
    """Outbound mode: lets a new runner skip approval."""
    rte_pooled: bool = False
    """Outbound mode: a runner that this RTE makes by joining is `pooled`."""
    tls_ca_file: FilePath | None = None
    """Outbound mode: the CA that signed the operator's certificate. Omitted: the system's."""
    tls_cert_file: FilePath | None = None
    """Inbound mode, required: the certificate to serve on `RTE_SOCKET_PORT`."""
    tls_key_file: FilePath | None = None
    """Inbound mode, required: its key."""
    rte_socket_port: Annotated[int, Field(ge=1, le=65535)] = 8443
    """Inbound mode: the port that the operator dials."""
    rte_max_jobs: Annotated[int, Field(ge=0, le=10_000)] = 10
    """Runs side by side; 0 is no limit."""
    rte_memory: Size | None = None
    """Memory that Jobs may reserve, such as `4Gi`. Omitted: the cgroup's limit, else the machine's memory."""
    rte_disk: Size | None = None
    """The most that Jobs may reserve of what is free in `RTE_STATE_DIR`. Set it where a quota is less than that."""
    rte_drain_seconds: Annotated[float, Field(ge=0)] = 25
    """How long playbooks may go on after SIGTERM."""
    rte_pass_env: Words = PASS_ENV.split()
    """The names, with `*` as a wildcard, of all the RTE's variables that playbooks get."""
    rte_pass_also: Words = []  # noqa: RUF012
    """More such names. The RTE's own settings are never passed."""
    ansible_path: DirectoryPath | None = None
    """The folder that `source.local` paths are under."""
    rte_state_dir: Annotated[Path, AfterValidator(_short)] = Path(f"/var/tmp/troupe-{os.getuid()}")
    """Holds workspaces, caches and the spool, in a folder per `PORT`. Playbooks cannot see into it."""
    rte_spool_size: Size = 256 * 2**20
    """Output that may wait on disk for the ledger. When it is full, playbooks pause and nothing is claimed."""
    rte_output_size: Size = 2**30
    """Output of one run. Past it, only a marker and the recap are stored."""
    rte_source_size: Size = 512 * 2**20
    """The largest source, and the largest set of Galaxy requirements."""
    rte_cache_size: Size = 2 * 2**30
    """Cached sources and requirements. The least recently used go first."""
    rte_galaxy_refresh_seconds: Period = 3600
    """How long requirements that are not all pinned stay cached."""
    rte_speedups: bool = True
    """With 0, Ansible starts cold and gets none of the changes that only save time. Try that if you suspect one."""
    rte_heartbeat_seconds: Period = 10
    """Time between heartbeats; 20 in the socket modes."""
    rte_lease_seconds: Period = 120
    """Silence after which this replica's runs are `Abandoned`. At least three heartbeats."""
    rte_register_seconds: Period = 30
    """Time between checks that the runner is registered."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        required = {
            "database": ("database_url", "encryption_secret"),
            "outbound": ("rte_name", "app_url"),
            "inbound": ("tls_cert_file", "tls_key_file"),
        }
        if missing := [name.upper() for name in required[self.rte_mode] if getattr(self, name) is None]:
            raise ValueError("; ".join(f"{name}: is required in {self.rte_mode} mode" for name in missing))
        if self.rte_mode != "database" and "rte_heartbeat_seconds" not in self.model_fields_set:
            self.rte_heartbeat_seconds = 20
        if self.rte_lease_seconds < 3 * self.rte_heartbeat_seconds:
            raise ValueError("RTE_LEASE_SECONDS: must be at least three times RTE_HEARTBEAT_SECONDS")
        return self

    @property
    def replica_id(self) -> str:
        return f"rte-{socket.gethostname()}-{self.port}"

    @property
    def url(self) -> str:
        return self.rte_url or f"http://{socket.gethostname()}:{self.port}"
