"""Tests which steps of an imported AWX workflow get `refresh`.

That field makes a step fetch the latest commit and inventory. A step needs it wherever AWX would sync the project or
inventory after an earlier job.
"""

import pytest

from tests.support.awx import Import, export, exported, key, node, project, template, workflow

SOURCE = {"inventory": key("inventory", "Fleet"), "source": "ec2"}
SYNCS = {
    "sync": key("project", "Playbooks"),
    "other": key("project", "Other"),
    "hosts": key("inventory_source", "Cloud"),
}


def refreshed_steps(folder, chain, *, source=None, job=None, **fields):
    """Import a workflow of nodes in a row, and return the names of the steps that get `refresh`.

    `chain` has the nodes' names. "go" is an approval, a key of SYNCS is that sync, and any other name is a job.
    """
    names = chain.split()
    nodes = [
        node(
            name,
            success=names[place + 1 : place + 2],
            **{"approval": 0} if name == "go" else {"runs": SYNCS.get(name, "Deploy")},
        )
        for place, name in enumerate(names)
    ]
    projects = (
        project(**{"scm_update_on_launch": False} | fields),
        project("Other", scm_url="https://git.example/other"),
    )
    cloud = exported("inventory_source", "Cloud", **SOURCE | (source or {}))
    imported = Import(folder, export(*projects, cloud, template(**job or {}), workflow("Flow", *nodes)))
    found = [step["name"] for step in imported.spec("flow")["steps"] if step.get("refresh")]
    assert all(f"`refresh` on the step `{name}`" in imported.entry("Flow") for name in found)
    return " ".join(found)


@pytest.mark.parametrize(
    ("chain", "settings", "expected"),
    [
        ("commit sync deploy", {}, "deploy"),
        ("commit sync go deploy verify", {}, "deploy"),
        ("a sync b c hosts d", {}, "b d"),
        ("go provision hosts deploy", {}, "deploy"),
        ("commit deploy", {}, ""),
        ("commit other deploy", {}, ""),
        ("sync go deploy verify", {}, ""),
        ("commit sync deploy", {"scm_branch": "a" * 40}, ""),
        ("go commit deploy verify", {"scm_update_on_launch": True}, "deploy verify"),
        ("provision deploy", {"source": {"update_on_launch": True}}, "deploy"),
        ("commit deploy", {"allow_override": True, "job": {"scm_branch": "next"}}, "deploy"),
    ],
)
def test_a_step_refreshes_if_awx_would_update_after_an_earlier_job(tmp_path, chain, settings, expected):
    assert refreshed_steps(tmp_path, chain, **settings) == expected


def test_each_branch_after_a_sync_refreshes_and_one_beside_it_does_not(tmp_path):
    nodes = (
        node("commit", "Deploy", success=["sync", "beside"]),
        node("sync", SYNCS["sync"], success=["left", "right"]),
        *(node(name, "Deploy") for name in ("left", "right", "beside")),
    )
    imported = Import(tmp_path, export(project(scm_update_on_launch=False), template(), workflow("Flow", *nodes)))
    assert {step["name"] for step in imported.spec("flow")["steps"] if step.get("refresh")} == {"left", "right"}
