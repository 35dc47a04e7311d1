"""Tests how `troupe import awx` reads its input files, and when it overwrites its output."""

import json

import pytest
import yaml

from tests.support import awx
from tests.support.awx import Import, config, export, template


def test_a_folders_other_files_and_duplicate_objects_are_reported(tmp_path):
    (folder := tmp_path / "in").mkdir()
    files = {
        "a.yml": config(limit="prod"),
        "b.yml": config(),
        "site.yml": "- hosts: all",
        "x.yml": "$ANSIBLE_VAULT;1.1",
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    imported = Import(tmp_path, folder)
    assert "defined twice, with different `limit`" in imported.entry("Deploy") and "encrypted" in imported.entry(
        "x.yml"
    )


def test_the_result_does_not_depend_on_a_files_encoding_or_line_ends(tmp_path):
    objects = export(template("Größe 😀", extra_vars='{"a": 1e3}'))
    as_json, as_yaml = json.dumps(objects, indent="\t"), yaml.safe_dump(objects, allow_unicode=True)
    expected = Import(tmp_path / "clean", objects).files
    for number, content in enumerate(
        (
            as_json.encode("utf-16"),
            as_json.encode("utf-8-sig"),
            as_yaml.replace("\n", "\r\n").encode("utf-8-sig"),
            as_yaml.rstrip(),
        )
    ):
        assert Import(tmp_path / str(number), content).files == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a: b: hunter2", "neither JSON nor YAML: line 1"),
        ("name: Größe".encode("latin-1"), "not UTF-8"),
        ("- hosts: all", "neither an export nor config as code"),
        ({"count": 1, "results": []}, "no list of AWX objects"),
        ("$ANSIBLE_VAULT;1.1;AES256\n00", "it is encrypted"),
        ("[" * 200 + "]" * 200, "nested more than"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_and_nothing_is_written(tmp_path, content, cause):
    imported = Import(tmp_path, content, code=1)
    assert cause in imported.printed and "hunter2" not in imported.printed and not imported.files


def test_an_edited_manifest_is_overwritten_only_with_replace_and_a_secret_never(tmp_path):
    objects = export(template(credentials=[awx.credential("Login", "Machine")]))
    first = Import(tmp_path, objects)
    assert Import(tmp_path, objects).files == first.files
    for name in ("secrets/ops/login.yaml", "manifests/ops/templates/deploy.yaml"):
        (first.folder / name).write_text("edited")
    assert "add --replace" in Import(tmp_path, objects, code=1).printed
    (first.folder / "manifests/mine.yaml").write_text("mine")
    (first.folder / "manifests/gone.yaml").write_text(first.files["manifests/ops/templates/deploy.yaml"])
    again = Import(tmp_path, objects, flags=["--replace"])
    assert again.files == first.files | {"secrets/ops/login.yaml": "edited", "manifests/mine.yaml": "mine"}
    assert "kept these existing Secrets" in again.printed
