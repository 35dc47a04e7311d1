"""A kubeconfig user's token or certificate, from the file or from a plugin."""

import asyncio
import base64
import json
import os
from dataclasses import dataclass
from typing import Any

import aiohttp
from pydantic import BaseModel, Field, ValidationError

from troupe_core.kube.kubeconfig import Cluster, NoClusterError, Plugin, User, data_or_file, first_problem

PLUGIN_EXTENSION = "client.authentication.k8s.io/exec"


@dataclass(frozen=True, repr=False)
class Credentials:
    authorization: str = ""
    certificate: bytes = b""
    key: bytes = b""


class Issued(BaseModel, defer_build=True):
    token: str | None = None
    certificate: bytes | None = Field(None, alias="clientCertificateData")
    key: bytes | None = Field(None, alias="clientKeyData")


class ExecCredential(BaseModel, defer_build=True):
    status: Issued


def bearer(token: str) -> str:
    return f"Bearer {token.strip()}" if token.strip() else ""


def _cluster_info(cluster: Cluster) -> dict[str, Any]:
    optional = {
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": base64.b64encode(cluster.authority()).decode(),
        "proxy-url": cluster.proxy_url,
    }
    config = next((item.extension for item in cluster.extensions if item.name == PLUGIN_EXTENSION), None)
    return {"server": cluster.server, "config": config} | {key: value for key, value in optional.items() if value}


async def _from_plugin(plugin: Plugin, cluster: Cluster) -> Credentials:
    """The plugin gets our stderr, and our terminal if there is one, for its prompts and errors."""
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
    answer, _ = await process.communicate()
    if process.returncode:
        raise NoClusterError(f"{name} exited with {process.returncode}")
    try:
        issued = ExecCredential.model_validate_json(answer).status
    except ValidationError as invalid:
        raise NoClusterError(f"{name} printed no ExecCredential: {first_problem(invalid)}") from None
    if not issued.token and not (issued.certificate and issued.key):
        raise NoClusterError(f"{name} gave neither a token nor a certificate with its key")
    return Credentials(bearer(issued.token or ""), issued.certificate or b"", issued.key or b"")


async def _from_provider(provider: dict[str, Any]) -> str:
    """The library knows how to refresh these. It is slow to import, and few kubeconfigs have one."""
    from kubernetes.aio import client, config

    alone = {
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": {}}],
        "users": [{"name": "only", "user": {"auth-provider": provider}}],
    }
    try:
        await config.load_kube_config_from_dict(alone, "only", filled := client.Configuration())
    except Exception as error:  # The loader lets its providers' errors through as they come.
        raise NoClusterError(f"the auth-provider '{provider.get('name')}' failed: {error}") from error
    if "BearerToken" not in filled.api_key:
        raise NoClusterError(f"the auth-provider '{provider.get('name')}' is not supported; use an exec plugin")
    return str(filled.api_key["BearerToken"])


async def obtain(user: User, cluster: Cluster) -> Credentials:
    if user.token_file or user.token:
        authorization = bearer(user.token_file.read_text("utf-8-sig") if user.token_file else user.token)
    elif user.username:
        authorization = aiohttp.encode_basic_auth(user.username, user.password)
    else:
        authorization = await _from_provider(user.auth_provider) if user.auth_provider else ""
    certificate = data_or_file(user.client_certificate_data, user.client_certificate)
    if user.plugin and not authorization and not certificate:
        return await _from_plugin(user.plugin, cluster)
    return Credentials(authorization, certificate, data_or_file(user.client_key_data, user.client_key))
