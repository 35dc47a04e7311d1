"""The programs with which the RTE removes a stubborn workspace get none of its settings."""

import os
import shutil

from troupe_rte.prepare.machine import remove_tree


def test_chmod_and_rm_do_not_get_the_rtes_token(tmp_path, monkeypatch):
    for name in ("chmod", "rm"):
        (tmp_path / name).write_text(f'#!/bin/sh\nenv >>{tmp_path}/seen\nexec {shutil.which(name)} "$@"\n')
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("RTE_TOKEN", "the-pools-token")
    monkeypatch.setattr(shutil, "rmtree", lambda *_, **__: None)
    (workspace := tmp_path / "workspace").mkdir()
    remove_tree(workspace)
    seen = (tmp_path / "seen").read_text()
    assert not workspace.exists() and f"PATH={tmp_path}" in seen and "the-pools-token" not in seen
