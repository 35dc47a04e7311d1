"""Tests what the warm server, from which every run is forked, has loaded of the installed ansible-core."""

import json
import subprocess

from hack.kubernetes import ROOT
from tests.support.ansible_python import ANSIBLE_PYTHON

REPORT = """
import gc, json, multiprocessing.synchronize
from troupe_engine.process import startup
_, in_use = startup.prepare(wants_speedups=True)
from troupe_engine.speedups import preload, registry
locks = sum(type(one).__module__ == "multiprocessing.synchronize" for one in gc.get_objects())
print(json.dumps([in_use, list(registry.SPEEDUPS), len(preload._plugin_docs), locks]))
"""


def test_every_speed_up_for_this_version_is_in_use_and_runs_share_no_lock(tmp_path):
    env = {"PYTHONPATH": f"{ROOT}/engine:{ROOT}/core", "HOME": str(tmp_path), "LC_ALL": "C.UTF-8"}
    result = subprocess.run(
        [ANSIBLE_PYTHON, "-c", REPORT], env=env, cwd=tmp_path, input="", capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    in_use, offered, cached_documents, locks = json.loads(result.stdout)
    assert in_use == offered and {"modules", "definitions", "documents"} < {*in_use}, result.stderr
    assert cached_documents > 10 and locks == 0
