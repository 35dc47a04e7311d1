"""Reads and merges kubeconfig files, and chooses a context."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import AfterValidator, Base64Bytes, BaseModel, Field, ValidationError, ValidationInfo, model_validator

DEFAULT_FILE = "~/.kube/config"
POD_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class NoClusterError(Exception):
    """There is no usable kubeconfig."""


def _beside_its_file(path: Path, info: ValidationInfo) -> Path:
    return Path(info.context or "", path)


def _command(command: str, info: ValidationInfo) -> str:
    return str(_beside_its_file(Path(command), info)) if "/" in command else command


File = Annotated[Path, AfterValidator(_beside_its_file)]


class Part(BaseModel, alias_generator=lambda name: name.replace("_", "-"), validate_by_name=True, defer_build=True):
    @model_validator(mode="before")
    @classmethod
    def _empty_is_absent(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value not in (None, "")}


class Extension(Part):
    name: str
    extension: Any = None


class Cluster(Part):
    server: str = ""
    certificate_authority: File | None = None
    certificate_authority_data: Base64Bytes = b""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: list[Extension] = []

    def authority(self) -> bytes:
        return data_or_file(self.certificate_authority_data, self.certificate_authority)


class Variable(Part):
    name: str
    value: str = ""


class Plugin(Part):
    command: Annotated[str, AfterValidator(_command)] = ""
    args: list[str] = []
    env: list[Variable] = []
    api_version: str = Field("", alias="apiVersion")
    install_hint: str = Field("", alias="installHint")
    provide_cluster_info: bool = Field(False, alias="provideClusterInfo")
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = Field("IfAvailable", alias="interactiveMode")


class User(Part):
    token: str = ""
    token_file: File | None = Field(None, alias="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: File | None = None
    client_certificate_data: Base64Bytes = b""
    client_key: File | None = None
    client_key_data: Base64Bytes = b""
    auth_provider: dict[str, Any] = {}
    plugin: Plugin | None = Field(None, alias="exec")
    as_user: str = Field("", alias="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


class Context(Part):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class Entry(Part):
    """An item of one of a file's three lists."""

    name: str = ""
    cluster: Cluster = Field(default_factory=Cluster)
    user: User = Field(default_factory=lambda: User.model_validate({}))
    context: Context = Field(default_factory=Context)


class Kubeconfig(Part):
    current_context: str = ""
    clusters: list[Entry] = []
    users: list[Entry] = []
    contexts: list[Entry] = []


@dataclass(frozen=True)
class Choice:
    context: str | None
    """None for the pod's own account."""
    cluster: Cluster
    user: User
    namespace: str


def data_or_file(data: bytes, file: Path | None) -> bytes:
    return data or (file.read_bytes() if file else b"")


def first_problem(invalid: ValidationError) -> str:
    """Without the value, which may be a credential."""
    error = invalid.errors()[0]
    return ": ".join(filter(None, (".".join(map(str, error["loc"])), error["msg"])))


def _read(file: Path) -> Kubeconfig:
    try:
        config = Kubeconfig.model_validate(yaml.safe_load(file.read_bytes()) or {}, context=file.absolute().parent)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise NoClusterError(f"{file} is not YAML" + (f", at line {mark.line + 1}" if mark else "")) from None
    except ValidationError as invalid:
        raise NoClusterError(f"{file} is not a kubeconfig: {first_problem(invalid)}") from None
    for entries in (config.clusters, config.users, config.contexts):
        names = [entry.name for entry in entries]
        if twice := [name for name in names if names.count(name) > 1]:
            raise NoClusterError(f"{file} defines '{twice[0]}' twice")
    return config


def _is_in_pod() -> bool:
    has_address = all(os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    return has_address and (POD_ACCOUNT / "token").exists()


def _default_namespace() -> str:
    if not _is_in_pod():
        return "default"
    return os.environ.get("POD_NAMESPACE") or (POD_ACCOUNT / "namespace").read_text().strip()


def _pod_account() -> Choice:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = Cluster(server=server, certificate_authority=POD_ACCOUNT / "ca.crt")
    return Choice(None, cluster, User.model_validate({"tokenFile": POD_ACCOUNT / "token"}), _default_namespace())


def choose(kubeconfig: str | None, context: str | None) -> Choice:
    """Of several files, the first to define a name, or the current context, wins."""
    named = [kubeconfig] if kubeconfig else list(filter(None, os.environ.get("KUBECONFIG", "").split(os.pathsep)))
    where = os.pathsep.join(named) or DEFAULT_FILE
    files = [Path(os.path.expanduser(name)) for name in named or [DEFAULT_FILE]]
    configs = [_read(file) for file in files if os.path.exists(file)]
    context = context or next((config.current_context for config in configs if config.current_context), None)
    # kubectl also falls back on the pod when a named file is missing, and so a typo leads to another cluster.
    if not context and not named and _is_in_pod():
        return _pod_account()
    if not configs:
        raise NoClusterError(f"cannot use {where}: there is no such file")
    if not context:
        raise NoClusterError(f"{where} has no current-context")

    def find(kind: str, name: str) -> Entry:
        entries: list[Entry] = [entry for config in configs for entry in getattr(config, f"{kind}s")]
        if found := next((entry for entry in entries if entry.name == name), None):
            return found
        if kind == "user":  # Then kubectl goes on without credentials, which is all that `kubectl proxy` needs.
            return Entry()
        raise NoClusterError(f"{where} has no {kind} '{name}'")

    chosen = find("context", context).context
    if not (cluster := find("cluster", chosen.cluster).cluster).server:
        raise NoClusterError(f"the cluster '{chosen.cluster}' in {where} has no server")
    return Choice(context, cluster, find("user", chosen.user).user, chosen.namespace or _default_namespace())
