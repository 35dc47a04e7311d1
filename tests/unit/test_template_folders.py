"""Tests how the console and the command list 500 Templates by folder."""

import pytest

from tests.support.commands import rows, run
from tests.support.memory_cluster import state
from tests.support.screens import ask, names
from tests.support.templates import JOB
from troupe_core.api.template import Template
from troupe_web.screens.bookmarks import save_bookmarks
from troupe_web.screens.header import describe_user
from troupe_web.screens.template_list import list_templates
from troupe_web.viewer import ForbiddenError

FOLDERS = ("Windows", "linux", None, "DNS", "linux")


@pytest.fixture
def cluster(cluster):
    for number in range(500):
        labels = {"troupe.run/folder": FOLDERS[number % 5], "troupe.run/hidden": number % 5 == 4 and "true"}
        metadata = {"labels": {name: value for name, value in labels.items() if value}}
        cluster.put(Template, f"t{number:03}", state(), metadata, job=JOB)
    return cluster


def test_the_console_counts_the_folders_and_leaves_out_hidden_templates(cluster):
    page = ask(cluster, list_templates)
    assert [(one["name"], one["total"]) for one in page["folders"]] == [
        (one, 100) for one in ("DNS", "linux", "Windows", "")
    ]
    assert (page["total"], page["hidden"], names(page)[:2]) == (400, 100, ["t003", "t008"])
    assert names(ask(cluster, list_templates, folder="linux", hidden="true", search="t00")) == [
        "t001",
        "t004",
        "t006",
        "t009",
    ]
    assert names(ask(cluster, list_templates, folder="/"))[0] == "t002"


def test_favourites_and_recent_ones_are_only_those_that_the_user_may_still_launch(cluster):
    cluster.allows = lambda verb, what, name: verb != "launch" or name in ("t004", "t499", "t100")
    page = ask(cluster, list_templates, favourites="a/t499,a/t001,a/gone,a/t004", recent="a/t499,b/t004,a/t100")
    assert [[row["name"] for row in page[part]] for part in ("favourites", "recent")] == [
        ["t004", "t499"],
        ["t499", "t100"],
    ]


def test_the_command_lists_by_folder_and_says_what_it_hides(cluster):
    result = run(cluster, "templates")
    assert [row[:2] for row in rows(result.stdout)[::100]][:2] == [["FOLDER", "NAME"], ["DNS", "t498"]]
    assert (len(rows(result.stdout)), result.stderr) == (401, "--all also lists 100 hidden Templates\n")
    assert len(rows(run(cluster, "templates", "--all", "--folder", "linux").stdout)) == 201


def test_only_troupe_ui_keeps_favourites_in_a_file(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    saved = {"favourites": ["a/t001"], "recent": []}
    ask(cluster, save_bookmarks, body=saved)
    with pytest.raises(ForbiddenError):
        ask(cluster, save_bookmarks, body={}, is_console=True)
    assert [ask(cluster, describe_user, is_console=one)["bookmarks"] for one in (False, True)] == [saved, None]
    (tmp_path / "troupe/bookmarks.json").write_text("{")
    assert ask(cluster, describe_user)["bookmarks"] is None
