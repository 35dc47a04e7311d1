"""Follows the guides to forms, and tests files and dependent fields from the browser to a run on a socket pool."""

import hashlib
import json

import pytest
from playwright.sync_api import expect

from hack.processes import fetch, free_port, until
from tests.support import browser
from tests.support.guides import follow
from tests.support.launching import step
from tests.support.plays import local_hosts, say, shell
from tests.support.stack import Stack
from troupe_core.values.uploads import MAX_FILES_BYTES

TOKEN = "a-token-for-a-webhook"
KEY_LINE = "MC4CAQAwBQYDK2VwBCIEIFakeKeyForThisTestOnly"
KEY = f"-----BEGIN PRIVATE KEY-----\r\n{KEY_LINE}\r\n-----END PRIVATE KEY-----\r\n".encode()
BINARY = (b"\xef\xbb\xbfa,b\r\n" + bytes(range(256)) * 1024)[: MAX_FILES_BYTES - len(KEY)]
READ_BOOKMARKS = "fetch('api/me').then((reply) => reply.json()).then((me) => me.bookmarks ?? {})"
FORM = [
    {"name": "region", "choices": ["eu", "us"]},
    {"name": "cluster", "choicesBy": {"parameter": "region", "choices": {"eu": ["eu1", "eu2"], "us": ["us1"]}}},
    {"name": "certificate", "type": "file", "onlyIf": {"parameter": "cluster", "in": ["eu1"]}},
]


@pytest.fixture(scope="module")
def pool(servers):
    with Stack.open(servers) as stack:
        stack.webhook_port = free_port()
        yield stack.start_in("outbound", operator={"WEBHOOK_PORT": stack.webhook_port})


@pytest.fixture
def page(pool):
    with browser.ui_page(pool) as opened:
        opened.set_viewport_size(browser.PHONE)
        yield opened


def describe(content):
    return f"{len(content):,} bytes, sha256:{hashlib.sha256(content).hexdigest()}"


@pytest.mark.long
@pytest.mark.parametrize("guide", ["dependent-fields", "pass-a-file", "organise-templates"])
def test_a_guide_works_as_written(pool, tmp_path, guide):
    follow(f"guides/{guide}", tmp_path, pool.user_env)


@pytest.mark.endurance
def test_files_reach_each_slice_retry_and_resumed_step_and_nobody_else(pool, team, tmp_path):
    contents = {"binary": BINARY, "key": KEY, "empty": b""}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    flags = [f"--from-file={name}={tmp_path / name}" for name in contents]
    declared = [{"name": name, "type": "file"} for name in contents]
    (folder := pool.folder / "copies").mkdir()
    folder.chmod(0o777)
    copy = f"cat {{{{ binary }}}} {{{{ empty }}}} {{{{ key }}}} >{folder}/{{{{ inventory_hostname }}}}-{{{{ troupe_attempt }}}}"
    fails = {"fail": {}, "when": "inventory_hostname == 'b' and troupe_launch == 'first'"}
    job = {"inventory": local_hosts("a", "b"), "slices": {"size": 1}, "retry": {"maxRetries": 1, "backoffSeconds": 0}}
    copier = team.template(shell(copy), say("{{ lookup('file', key) }}"), fails, parameters=declared, job=job)
    inner = team.template(parameters=declared, steps=[step("copy", copier)])
    team.state(workflow := team.template(parameters=declared, steps=[step("inner", inner)]), "Ready")

    output = team.troupe("launch", workflow, "--name=first", *flags, code=3)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == dict.fromkeys(
        ("a-1", "b-1", "b-2"), BINARY + KEY
    )
    assert "BEGIN PRIVATE KEY" in output and KEY_LINE not in output
    assert team.status("first", "launches")["parameters"] == {name: describe(one) for name, one in contents.items()}
    assert KEY_LINE not in json.dumps([team.list("launches"), team.list("jobs")])

    (tmp_path / "key").write_bytes(KEY.lower())
    assert "another value for the parameter 'key'" in team.troupe("rerun", "--failed", "launch/first", *flags, code=3)
    (tmp_path / "key").write_bytes(KEY)
    (folder / "b-1").unlink()
    team.troupe("rerun", "--failed", "launch/first", *flags)
    assert (folder / "b-1").read_bytes() == BINARY + KEY


@pytest.mark.long
def test_the_operator_and_a_webhook_refuse_what_the_form_would_and_a_file_arrives_unchanged(pool, team):
    pointers = {one["name"]: f"/{one['name']}" for one in FORM}
    secret = pool.secret("hook", {"token": TOKEN}, use="webhook")
    hook = {"name": "call", "type": "Token", "secretRef": secret, "parameters": pointers}
    content = "\ufeffKöln,{{ 1 }}\r\nend"
    check = shell(f"sha256sum {{{{ certificate }}}} | grep {hashlib.sha256(content.encode()).hexdigest()}")
    template = team.template(check, parameters=FORM, webhooks=[hook], approval={})
    team.state(template, "Ready")

    def call(**values):
        url = f"http://127.0.0.1:{pool.webhook_port}/hooks/{pool.namespace}/{template}/call"
        return fetch(url, "POST", {"Authorization": f"Bearer {TOKEN}"}, json.dumps(values).encode())[1]

    assert "must be one of us1" in team.outcome(team.launch(template, {"region": "us", "cluster": "eu2"}))["message"]
    unencrypted = team.launch(template, {"region": "eu", "cluster": "eu1", "certificate": "text"})
    assert "must be encrypted" in team.outcome(unencrypted)["message"]
    assert "takes a value only if" in call(region="us", cluster="us1", certificate="text")
    call(region="eu", cluster="eu1", certificate=content)
    (name,) = (one["metadata"]["name"] for one in team.list("launches") if one["spec"]["by"] == "webhook:call")
    team.wait_for_approval_request(name, template)
    assert describe(content.encode()) in team.approver("kim").troupe("approve", f"launch/{name}")
    assert team.outcome(name)["phase"] == "Succeeded"


@pytest.mark.long
def test_a_form_follows_the_keyboard_and_schedules_a_launch_with_a_file(page, pool, team):
    template = team.template(parameters=FORM)
    freeze = {"type": "Deny", "start": "2127-03-01 00:00", "end": "2127-03-09 06:30"}
    pool.create("MaintenanceWindow", "freeze", spec=freeze | {"selector": {"matchLabels": {"env": "production"}}})
    team.state(template, "Ready")
    team.patch(template, "templates", metadata={"labels": {"env": "production"}})
    team.wait(template, "templates", windows=bool)
    browser.visit(page, f"templates?search={template}")
    page.get_by_role("button", name=f"Favourite: {template}", exact=True).press("Enter")
    page.get_by_label("Search the Templates").fill("")
    page.get_by_role("region", name="Favourites").get_by_role("link").press("Enter")

    region, cluster, file = (page.get_by_label(one["name"]) for one in FORM)
    region.press("ArrowDown")
    expect(cluster.locator("option")).to_have_text(["Choose…", "eu1", "eu2"])
    cluster.press("ArrowDown")
    expect(file).to_be_visible()
    page.get_by_role("button", name="Launch", exact=True).press("Enter")
    expect(file).to_be_focused()
    # The error must go with its field, although that depends on the region only through the cluster.
    region.press("ArrowDown")
    expect(file).to_be_hidden()
    expect(page.get_by_text("“certificate”")).to_be_hidden()
    region.press("ArrowUp")
    file.set_input_files({"name": "large", "mimeType": "text/plain", "buffer": bytes(MAX_FILES_BYTES + 1)})
    expect(page.get_by_text("all files must fit in 256 KiB")).to_be_visible()
    file.set_input_files({"name": "data.bin", "mimeType": "text/plain", "buffer": BINARY})
    region.press("ArrowDown")
    expect(cluster.locator("option")).to_have_text(["Choose…", "us1"])
    expect(file).to_be_hidden()
    region.press("ArrowUp")
    expect(cluster).to_have_value("eu1")
    expect(page.get_by_role("button", name="Remove")).to_be_visible()

    page.get_by_label("Start at a later time").press("Space")
    page.get_by_label("Time zone").fill("Europe/Berlin")
    page.get_by_label("Start at", exact=True).fill("2127-03-30T02:30")
    expect(page.get_by_text("does not exist in Europe/Berlin")).to_be_visible()
    page.get_by_label("Start at", exact=True).fill("2127-03-06T22:00")
    expect(page.get_by_text("In your time zone that is")).to_be_visible()
    hold = page.get_by_role("status").filter(has_text="It would be held by the maintenance window “freeze” until")
    expect(hold.locator("time")).to_have_attribute("datetime", "2127-03-09T06:30:00Z")
    assert browser.fits(page)
    page.get_by_label("Override the maintenance windows").press("Space")
    expect(hold).to_be_hidden()
    page.get_by_role("button", name="Schedule", exact=True).press("Enter")
    expect(browser.state(page)).to_be_visible()
    name = page.get_by_role("heading", level=1).inner_text()
    spec = team.get(name, "launches")["spec"]
    assert (spec["startAt"], spec["overrideWindows"]) == ("2127-03-06T21:00:00Z", True)
    assert team.wait(name, "launches", parameters=bool)["parameters"]["certificate"] == describe(BINARY)
    expect(page.get_by_text(describe(BINARY))).to_be_visible()
    assert browser.fits(page)

    # The next `troupe ui` has another port, and so an empty storage.
    until(lambda: page.evaluate(READ_BOOKMARKS).get("recent"), "the file to be saved")
    page.evaluate("localStorage.clear()")
    browser.visit(page, "templates")
    page.reload()
    for title in ("Favourites", "Recent"):
        expect(page.get_by_role("region", name=title).get_by_role("link")).to_have_text([template])
