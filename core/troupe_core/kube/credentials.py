"""Gets the token or client certificate of a kubeconfig's user: from the file itself, or by running an exec plugin.

The order of preference and the plugin protocol are kubectl's. The package's `__init__.py` says why the official client
does not do this.
"""

import asyncio
import base64
import json
import os
from dataclasses import dataclass
from typing import Any

import aiohttp
from pydantic import BaseModel, Field, ValidationError

from troupe_core.kube import kubeconfig
from troupe_core.kube.kubeconfig import Cluster, ExecPlugin, NoClusterError, User

PLUGIN_EXTENSION = "client.authentication.k8s.io/exec"


@dataclass(frozen=True, repr=False)
class Credentials:
    """What a client presents to the API server. Its `repr` shows no value, so that none can reach a log."""

    authorization: str = ""
    """The value of the Authorization header."""
    certificate: bytes = b""
    key: bytes = b""


class ExecCredentialStatus(BaseModel, defer_build=True):
    token: str | None = None
    certificate: bytes | None = Field(None, alias="clientCertificateData")
    key: bytes | None = Field(None, alias="clientKeyData")


class ExecCredential(BaseModel, defer_build=True):
    """The JSON that an exec plugin prints."""

    status: ExecCredentialStatus


def bearer_header(token: str) -> str:
    return f"Bearer {token.strip()}" if token.strip() else ""


def _cluster_info(cluster: Cluster) -> dict[str, Any]:
    """Describes the cluster for a plugin that has `provideClusterInfo`, with the same fields as kubectl."""
    optional = {
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": base64.b64encode(cluster.authority()).decode(),
        "proxy-url": cluster.proxy_url,
    }
    config = next((item.extension for item in cluster.extensions if item.name == PLUGIN_EXTENSION), None)
    return {"server": cluster.server, "config": config} | {key: value for key, value in optional.items() if value}


async def _run_exec_plugin(plugin: ExecPlugin, cluster: Cluster) -> Credentials:
    """Runs an exec plugin. It shares this process's stderr and terminal, so the user sees its prompts and errors."""
    name = f"the credential plugin '{plugin.command}'"
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise NoClusterError(f"{name} needs a terminal")
    spec = {"interactive": interactive} | ({"cluster": _cluster_info(cluster)} if plugin.provide_cluster_info else {})
    request = json.dumps({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}, default=str)
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args,
            env=os.environ | {item.name: item.value for item in plugin.env} | {"KUBERNETES_EXEC_INFO": request},
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
    except OSError as error:
        raise NoClusterError(f"cannot run {name}: {error.strerror}\n{plugin.install_hint}".strip()) from None
    output, _ = await process.communicate()
    if process.returncode:
        raise NoClusterError(f"{name} exited with {process.returncode}")
    try:
        issued = ExecCredential.model_validate_json(output).status
    except ValidationError as invalid:
        problem = kubeconfig.describe_first_error(invalid)
        raise NoClusterError(f"{name} printed no ExecCredential: {problem}") from None
    if not issued.token and not (issued.certificate and issued.key):
        raise NoClusterError(f"{name} gave neither a token nor a certificate with its key")
    return Credentials(bearer_header(issued.token or ""), issued.certificate or b"", issued.key or b"")


async def _load_auth_provider(provider: dict[str, Any]) -> str:
    """Has the official client turn a legacy `auth-provider` entry, such as `oidc`, into an Authorization header.

    The client is imported only here, because that is slow and few kubeconfigs have such an entry.
    """
    from kubernetes.aio import client, config

    document = {
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": {}}],
        "users": [{"name": "only", "user": {"auth-provider": provider}}],
    }
    try:
        await config.load_kube_config_from_dict(document, "only", configuration := client.Configuration())
    except Exception as error:  # The loader passes on whatever a provider raises.
        raise NoClusterError(f"the auth-provider '{provider.get('name')}' failed: {error}") from error
    if "BearerToken" not in configuration.api_key:
        raise NoClusterError(f"the auth-provider '{provider.get('name')}' is not supported; use an exec plugin")
    return str(configuration.api_key["BearerToken"])


async def load_credentials(user: User, cluster: Cluster) -> Credentials:
    """Reads the user's credentials. As in kubectl, a plugin runs only if the user has no other credentials."""
    if user.token_file or user.token:
        authorization = bearer_header(user.token_file.read_text("utf-8-sig") if user.token_file else user.token)
    elif user.username:
        authorization = aiohttp.encode_basic_auth(user.username, user.password)
    else:
        authorization = await _load_auth_provider(user.auth_provider) if user.auth_provider else ""
    certificate = kubeconfig.read_data_or_file(user.client_certificate_data, user.client_certificate)
    if user.plugin and not authorization and not certificate:
        return await _run_exec_plugin(user.plugin, cluster)
    return Credentials(authorization, certificate, kubeconfig.read_data_or_file(user.client_key_data, user.client_key))
