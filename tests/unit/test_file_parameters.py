"""Tests how a file gets from the command or the console into a Launch, and which files are refused."""

import base64
import hashlib
import json

import pytest
import yaml

from tests.support.commands import refusal, run
from tests.support.database import CIPHER
from tests.support.launching import step
from tests.support.memory_cluster import state
from tests.support.screens import ask
from tests.support.templates import template
from troupe_core.api.launch import Launch
from troupe_core.launching import parameters, validation
from troupe_core.launching.plan import draft_plan
from troupe_core.runtime.errors import PermanentError
from troupe_core.security.secret_parameters import ParameterScope, TemplateKey
from troupe_core.values.uploads import MAX_FILES_BYTES, UploadedFile
from troupe_rte.prepare.inputs import find_private_keys
from troupe_web.screens import templates

KEY = TemplateKey(CIPHER, "a", "it")
FILE = {"name": "data", "type": "file"}
CONTENTS = {
    "empty": b"",
    "windows": b"\xef\xbb\xbfa,b\r\nc",
    "json": b'{"value": 1}\n',
    "largest": bytes(range(256)) * 1024,
}


@pytest.fixture
def cluster(cluster):
    cluster.add(template(parameters=[FILE, FILE | {"name": "more", "optional": True}]), state() | {"key": KEY.public()})
    return cluster


def content_in(launch):
    scope = ParameterScope("a", launch["metadata"]["name"], launch["spec"]["by"], "data")
    token = launch["spec"]["parameters"]["data"]
    assert KEY.decrypt(token, scope._replace(launch="other")) is None
    return KEY.decrypt(token, scope).content


def submit(cluster, **contents):
    values = {name: {"base64": base64.b64encode(content).decode()} for name, content in contents.items()}
    return ask(cluster, templates.launch_template, "it", {"values": values, "suffix": "abc123"})


@pytest.mark.parametrize("name", CONTENTS)
def test_the_command_and_the_console_encrypt_a_file_byte_for_byte(cluster, tmp_path, name):
    (path := tmp_path / "file").write_bytes(CONTENTS[name])
    drafted = run(cluster, "launch", "it", "--from-file", f"data={path}", "--dry-run", "-o", "json").stdout
    submit(cluster, data=CONTENTS[name])
    assert content_in(json.loads(drafted)) == content_in(cluster.stored(Launch)[0].body) == CONTENTS[name]


def test_the_command_asks_for_a_path_until_it_can_read_one(cluster, tmp_path):
    (tmp_path / "file").write_bytes(b"x")
    result = run(cluster, "launch", "it", "--dry-run", typed=f"{tmp_path}/none\n{tmp_path}/file\n")
    assert content_in(yaml.safe_load(result.stdout[result.stdout.index("apiVersion") :])) == b"x"
    assert "No such file" in result.stderr


def test_two_files_cannot_share_standard_input(cluster):
    assert "only one --from-file" in refusal(cluster, "launch", "it", "--from-file=data=-", "--from-file=more=-")


def test_files_past_the_limit_are_refused_before_anything_is_created(cluster, tmp_path):
    (half := tmp_path / "half").write_bytes(bytes(MAX_FILES_BYTES // 2 + 1))
    assert "larger than 256 KiB" in refusal(cluster, "launch", "it", "--from-file", "data=/dev/zero")
    both = "--from-file", f"data={half}", "--from-file", f"more={half}"
    assert "all files must fit in 256 KiB" in refusal(cluster, "launch", "it", *both)
    assert "is a file: use --from-file data=PATH" in refusal(cluster, "launch", "it", "-p", f"data={half}")
    assert submit(cluster, data=bytes(MAX_FILES_BYTES + 1))["errors"] == {"data": "It must not be larger than 256 KiB."}
    assert "must fit in 256 KiB" in submit(cluster, data=half.read_bytes(), more=half.read_bytes())["errors"]["data"]
    with pytest.raises(PermanentError, match="not valid base64"):
        ask(cluster, templates.validate_form, "it", {"values": {"data": {"base64": "a b"}}})
    assert cluster.stored(Launch) == []


def test_a_plan_holds_only_the_size_and_digest_and_no_job_s_spec_holds_either():
    drafted = draft_plan(template(parameters=[FILE]), {}, {"data": parameters.convert_value("file", "é\r\n")})
    digest = hashlib.sha256("é\r\n".encode()).hexdigest()
    assert json.dumps(drafted.values) == json.dumps({"data": f"4 bytes, sha256:{digest}"})
    assert (drafted.planned[0].secrets, "parameters" in drafted.specs[0]) == (["data"], False)


def test_a_description_is_no_file_and_a_file_is_no_secret():
    file = UploadedFile.of(b"")
    for declared, value, problem in (
        (FILE, str(file), "must be a file"),
        (FILE | {"type": "secret"}, file, "must be text"),
        (FILE | {"min": 1}, file, "must have at least 1 byte"),
    ):
        with pytest.raises(PermanentError, match=problem):
            draft_plan(template(parameters=[declared]), {}, {"data": value})


def test_only_the_private_keys_in_a_file_are_masked():
    key = "-----BEGIN RSA PRIVATE KEY-----\nfirst\nsecond\n-----END RSA PRIVATE KEY-----\n"
    for text in (key.replace("RSA PRIVATE KEY", "CERTIFICATE") + key, json.dumps({"private_key": key, "id": "public"})):
        assert find_private_keys(text.encode()) == [b"first\nsecond"]


def test_nothing_that_is_stored_unencrypted_can_give_a_file():
    takes_file = template("takes", parameters=[FILE])
    with pytest.raises(PermanentError, match="is a file, which a CronJob cannot give"):
        parameters.check_scheduled(takes_file, {"data": "text"})
    with pytest.raises(PermanentError, match="is a file, so a step cannot set it"):
        validation.check(template(steps=[step("a", "takes", parameters={"data": "text"})]), {"takes": takes_file})
    for rule, problem in (({"default": "x"}, "no default"), ({"pattern": "x"}, "no pattern"), ({"max": 1e6}, "above")):
        with pytest.raises(PermanentError, match=problem):
            validation.check(template(parameters=[FILE | rule]), {})
