"""Reads and merges kubeconfig files, and picks the cluster and user from them by kubectl's rules.

The Pydantic models mirror the file's format. The package's `__init__.py` says why the official loader is not used.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import AfterValidator, Base64Bytes, BaseModel, Field, ValidationError, ValidationInfo, model_validator

DEFAULT_FILE = "~/.kube/config"
SERVICE_ACCOUNT_DIR = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class NoClusterError(Exception):
    """No cluster can be used: the kubeconfig is missing or wrong, or its credentials cannot be had."""


def _resolve_path(path: Path, info: ValidationInfo) -> Path:
    """Resolves a relative path against the folder of its kubeconfig file, which is the validation's context."""
    return Path(info.context or "", path)


def _resolve_command(command: str, info: ValidationInfo) -> str:
    """Leaves a bare command name alone, so that it is looked up in PATH."""
    return str(_resolve_path(Path(command), info)) if "/" in command else command


File = Annotated[Path, AfterValidator(_resolve_path)]


class Section(BaseModel, alias_generator=lambda name: name.replace("_", "-"), validate_by_name=True, defer_build=True):
    """The base of the models. As in kubectl, a key with a null or empty value counts as missing."""

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_values(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value not in (None, "")}


class Extension(Section):
    name: str
    extension: Any = None


class Cluster(Section):
    server: str = ""
    certificate_authority: File | None = None
    certificate_authority_data: Base64Bytes = b""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: list[Extension] = []

    def authority(self) -> bytes:
        return read_data_or_file(self.certificate_authority_data, self.certificate_authority)


class PluginEnvVar(Section):
    name: str
    value: str = ""


class ExecPlugin(Section):
    command: Annotated[str, AfterValidator(_resolve_command)] = ""
    args: list[str] = []
    env: list[PluginEnvVar] = []
    api_version: str = Field("", alias="apiVersion")
    install_hint: str = Field("", alias="installHint")
    provide_cluster_info: bool = Field(False, alias="provideClusterInfo")
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = Field("IfAvailable", alias="interactiveMode")


class User(Section):
    token: str = ""
    token_file: File | None = Field(None, alias="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: File | None = None
    client_certificate_data: Base64Bytes = b""
    client_key: File | None = None
    client_key_data: Base64Bytes = b""
    auth_provider: dict[str, Any] = {}
    plugin: ExecPlugin | None = Field(None, alias="exec")
    as_user: str = Field("", alias="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


class KubeContext(Section):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class NamedEntry(Section):
    """An item of `clusters`, `users` or `contexts`. It has a name and one of the other three fields."""

    name: str = ""
    cluster: Cluster = Field(default_factory=Cluster)
    user: User = Field(default_factory=lambda: User.model_validate({}))
    context: KubeContext = Field(default_factory=KubeContext)


class Kubeconfig(Section):
    current_context: str = ""
    clusters: list[NamedEntry] = []
    users: list[NamedEntry] = []
    contexts: list[NamedEntry] = []


@dataclass(frozen=True)
class SelectedContext:
    """The cluster, user and default namespace that have been picked."""

    context: str | None
    """The context's name, or None if the pod's service account is used."""
    cluster: Cluster
    user: User
    namespace: str


def read_data_or_file(data: bytes, file: Path | None) -> bytes:
    return data or (file.read_bytes() if file else b"")


def describe_first_error(invalid: ValidationError) -> str:
    """Names the field and the problem, but not the value, which may be a credential."""
    error = invalid.errors()[0]
    return ": ".join(filter(None, (".".join(map(str, error["loc"])), error["msg"])))


def _read_file(file: Path) -> Kubeconfig:
    try:
        config = Kubeconfig.model_validate(yaml.safe_load(file.read_bytes()) or {}, context=file.absolute().parent)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise NoClusterError(f"{file} is not YAML" + (f", at line {mark.line + 1}" if mark else "")) from None
    except ValidationError as invalid:
        raise NoClusterError(f"{file} is not a kubeconfig: {describe_first_error(invalid)}") from None
    for entries in (config.clusters, config.users, config.contexts):
        names = [entry.name for entry in entries]
        if duplicates := [name for name in names if names.count(name) > 1]:
            raise NoClusterError(f"{file} defines '{duplicates[0]}' twice")
    return config


def _is_in_pod() -> bool:
    has_address = all(os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    return has_address and (SERVICE_ACCOUNT_DIR / "token").exists()


def _default_namespace() -> str:
    if not _is_in_pod():
        return "default"
    return os.environ.get("POD_NAMESPACE") or (SERVICE_ACCOUNT_DIR / "namespace").read_text().strip()


def _in_cluster_context() -> SelectedContext:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = Cluster(server=server, certificate_authority=SERVICE_ACCOUNT_DIR / "ca.crt")
    user = User.model_validate({"tokenFile": SERVICE_ACCOUNT_DIR / "token"})
    return SelectedContext(None, cluster, user, _default_namespace())


def select_context(kubeconfig: str | None, context: str | None) -> SelectedContext:
    """Reads `kubeconfig`, else the files in KUBECONFIG, else ~/.kube/config, else the pod's service account.

    Of several files, the first that defines a name wins, and so does the first that sets `current-context`.
    """
    named = [kubeconfig] if kubeconfig else list(filter(None, os.environ.get("KUBECONFIG", "").split(os.pathsep)))
    source = os.pathsep.join(named) or DEFAULT_FILE
    files = [Path(os.path.expanduser(name)) for name in named or [DEFAULT_FILE]]
    configs = [_read_file(file) for file in files if os.path.exists(file)]
    context = context or next((config.current_context for config in configs if config.current_context), None)
    # Unlike kubectl, this does not fall back on the pod if a named file is missing: a typo would pick another cluster.
    if not context and not named and _is_in_pod():
        return _in_cluster_context()
    if not configs:
        raise NoClusterError(f"cannot use {source}: there is no such file")
    if not context:
        raise NoClusterError(f"{source} has no current-context")

    def find(kind: str, name: str) -> NamedEntry:
        entries: list[NamedEntry] = [entry for config in configs for entry in getattr(config, f"{kind}s")]
        if found := next((entry for entry in entries if entry.name == name), None):
            return found
        if kind == "user":  # kubectl then goes on without credentials, which is enough behind `kubectl proxy`.
            return NamedEntry()
        raise NoClusterError(f"{source} has no {kind} '{name}'")

    chosen = find("context", context).context
    if not (cluster := find("cluster", chosen.cluster).cluster).server:
        raise NoClusterError(f"the cluster '{chosen.cluster}' in {source} has no server")
    return SelectedContext(context, cluster, find("user", chosen.user).user, chosen.namespace or _default_namespace())
