"""Writes copies of a resource straight into etcd. Through the API server, thousands would take many minutes under qemu."""

import base64
import json

from hack.processes import fetch
from troupe_core import UID_ANNOTATION
from troupe_core.kube.client import plural_of


def store_copies(etcd_url, model, uids_by_name):
    """Stores a copy of `model` under each name. The API server then serves the copies like any other object."""
    metadata = {key: value for key, value in model["metadata"].items() if key != "resourceVersion"}

    def put(name, uid):
        copy = model | {"metadata": metadata | {"name": name, "uid": uid, "annotations": {UID_ANNOTATION: uid}}}
        key = f"/registry/troupe.run/{plural_of(model)}/{metadata['namespace']}/{name}"
        pair = {"key": key, "value": json.dumps(copy)}
        return {"requestPut": {part: base64.b64encode(text.encode()).decode() for part, text in pair.items()}}

    puts = [put(name, uid) for name, uid in uids_by_name.items()]
    for start in range(0, len(puts), 100):
        body = json.dumps({"success": puts[start : start + 100]}).encode()
        assert fetch(f"{etcd_url}/v3/kv/txn", "POST", body=body)[0] == 200
