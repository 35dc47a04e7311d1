"""Helpers for Jobs whose Inventories are already resolved, as the operator hands them to an RTE."""

import contextlib
from types import SimpleNamespace

from tests.support.remotes import GitServer
from troupe_core.protocol.inputs import Inputs


def git_server(harness):
    """Yields a git server in the harness's folder, and stops it afterwards."""
    with contextlib.ExitStack() as cleanup:
        yield GitServer(SimpleNamespace(folder=harness.folder, cleanup=cleanup))


def resolved(*inventories, **own):
    """Returns the part of a Job's spec that names these Inventories, and the Job's own `paths` or `inline`."""
    return {"inventory": {"resolved": list(inventories), **own}}


def inputs_with(secrets=None, config_maps=None, **more):
    """Returns a Job's inputs, from Secrets and ConfigMaps whose values are text."""

    def encode(objects):
        return {name: {key: text.encode() for key, text in data.items()} for name, data in (objects or {}).items()}

    return Inputs(secrets=encode(secrets), config_maps=encode(config_maps), **more)


def entry(hosts, ssh=None, become=None):
    """Returns one entry of an Inventory's `credentials`."""
    names = {"sshSecretRef": ssh, "becomeSecretRef": become}
    return {"hosts": hosts} | {field: {"name": name} for field, name in names.items() if name}
