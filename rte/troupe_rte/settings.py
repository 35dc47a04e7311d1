"""The settings of the RTE, the program that runs Ansible. Each is read from the environment variable of its name.

docs/reference/settings.md is generated from the fields' docstrings.
"""

import os
import shutil
import socket
import sys
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, DirectoryPath, Field, FilePath, model_validator

from troupe_core.runtime.settings import DatabaseUrl, Key, Period, Settings, Size, Words

# SSH control sockets live in the state directory. A Unix socket's path is limited to 107 bytes, of which ssh needs 57
# for the socket's name, and a workspace needs the rest.
MAX_STATE_DIR_BYTES = 34


def _require_short_path(path: Path) -> Path:
    if len(bytes(path := path.resolve())) > MAX_STATE_DIR_BYTES:
        raise ValueError(f"must be at most {MAX_STATE_DIR_BYTES} bytes long, so that SSH control sockets fit in it")
    return path


Url = Annotated[str, Field(pattern=r"^https?://[^\s/]+"), AfterValidator(lambda url: url.rstrip("/"))]
# By default, playbooks get the locale, proxy, CA and cloud identity variables of the RTE's environment.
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
    """Database mode, required: the URL of the PostgreSQL database."""
    encryption_secret: Key | None = None
    """Database mode, required: the same secret as the operator's."""
    rte_register: bool = True
    """Database mode: register a runner, named after the host in `RTE_URL`, if none has this URL."""
    rte_name: Annotated[str, Field(pattern=r"^([a-z0-9][-a-z0-9]*/)?[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")] | None = None
    """Outbound mode, required: the Runner, as `NAME` or `NAMESPACE/NAME`."""
    app_url: Annotated[str, Field(pattern=r"^https://[^\s/]+")] | None = None
    """Outbound mode, required: the operator's socket listener, as `https://HOST:PORT`."""
    rte_join_token: str | None = None
    """Outbound mode: lets a new runner skip approval."""
    rte_pooled: bool = False
    """Outbound mode: if this RTE creates its Runner by joining, that Runner is `pooled`."""
    tls_ca_file: FilePath | None = None
    """Outbound mode: the CA that signed the operator's certificate. Omitted: the system's."""
    tls_cert_file: FilePath | None = None
    """Inbound mode, required: the certificate to serve on `RTE_SOCKET_PORT`."""
    tls_key_file: FilePath | None = None
    """Inbound mode, required: that certificate's private key."""
    rte_socket_port: Annotated[int, Field(ge=1, le=65535)] = 8443
    """Inbound mode: the port that the operator connects to."""
    rte_max_jobs: Annotated[int, Field(ge=0, le=10_000)] = 10
    """How many runs this replica executes at once; 0 is no limit."""
    rte_memory: Size | None = None
    """Memory that Jobs may reserve, such as `4Gi`. Omitted: the engine's cgroup limit, else the machine's."""
    rte_disk: Size | None = None
    """Disk space in `RTE_STATE_DIR` that Jobs may reserve. Set it if a quota allows less than is free."""
    rte_drain_seconds: Annotated[float, Field(ge=0)] = 25
    """How long playbooks may go on after SIGTERM."""
    rte_pass_env: Words = PASS_ENV.split()
    """The RTE's environment variables that are passed on to playbooks. `*` is a wildcard."""
    rte_pass_also: Words = []  # noqa: RUF012
    """Further variables to pass on, beside `RTE_PASS_ENV`. The RTE's own settings are never passed."""
    ansible_path: DirectoryPath | None = None
    """The folder that `source.local` paths are under."""
    rte_state_dir: Annotated[Path, AfterValidator(_require_short_path)] = Path(f"/var/tmp/troupe-{os.getuid()}")
    """Holds workspaces, caches and the spool, in a folder per `PORT`. Playbooks cannot see into it."""
    rte_spool_size: Size = 256 * 2**20
    """Output that may wait on disk for the database. When it is full, playbooks pause and nothing is claimed."""
    rte_output_size: Size = 2**30
    """The most output of one run. Beyond it, only a marker and the recap are stored."""
    rte_source_size: Size = 512 * 2**20
    """The largest source, and the largest set of Galaxy requirements."""
    rte_cache_size: Size = 2 * 2**30
    """The size of the cache of sources and requirements. The least recently used are removed first."""
    rte_galaxy_refresh_seconds: Period = 3600
    """How long requirements that are not all pinned stay cached."""
    rte_speedups: bool = True
    """With 0, Ansible starts cold, without Troupe's optimizations. Try that if you suspect one of causing a problem."""
    rte_ansible_python: str | None = None
    """The Python whose ansible-core runs the playbooks, such as a virtual environment's. Omitted: the RTE's own."""
    rte_engine_dir: DirectoryPath | None = None
    """The folder with the socket of an engine in another container. The chart sets it for `executionEnvironment`."""
    rte_heartbeat_seconds: Period = 10
    """Time between heartbeats; 20 in the socket modes."""
    rte_lease_seconds: Period = 120
    """Time without a heartbeat after which this replica's runs are `Abandoned`. At least three heartbeats."""
    rte_register_seconds: Period = 30
    """Time between checks that the runner is registered."""

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        """Checks what depends on several settings, and applies the WebSocket modes' default heartbeat."""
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
        if self.rte_ansible_python and self.rte_engine_dir:
            raise ValueError("RTE_ANSIBLE_PYTHON: has no effect with RTE_ENGINE_DIR; set executionEnvironment.python")
        return self

    @property
    def ansible_python(self) -> str:
        # A symlink is kept, because the Python of a virtual environment is one.
        python = self.rte_ansible_python or sys.executable
        return os.path.abspath(shutil.which(python) or python)

    @property
    def replica_id(self) -> str:
        return f"rte-{socket.gethostname()}-{self.port}"

    @property
    def url(self) -> str:
        return self.rte_url or f"http://{socket.gethostname()}:{self.port}"
