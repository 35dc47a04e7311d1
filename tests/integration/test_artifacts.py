"""A playbook's files get from a socket pool to the command and the browser, also from a Launch and from the archive."""

import json
import random

import pytest
import requests
from playwright.sync_api import expect

from hack.processes import fetch, until
from tests.support.ansible_python import ANSIBLE_PYTHON
from tests.support.browser import PHONE, Browsers, fits, rows
from tests.support.console import Console
from tests.support.dumps import dump_of, restore
from tests.support.guides import follow
from tests.support.launching import step
from tests.support.plays import BlockingTask, shell
from tests.support.sidecar import Sidecar
from tests.support.stack import Stack

pytestmark = pytest.mark.long
LARGE = random.Random(1).randbytes(2_500_000)
PAGE_NAME, PAGE = 'über "x" <b>.html', "<script>alert(1)</script>\n"


@pytest.fixture(scope="module")
def pool(servers):
    with Stack.open(servers) as stack:
        yield stack.start_in("outbound")


@pytest.fixture(scope="module")
def archived(pool, tmp_path_factory):
    """Runs a Job that leaves its files while its socket is down, and deletes it. Returns its name and uid."""
    folder = tmp_path_factory.mktemp("files")
    (folder / "files/data").mkdir(parents=True)
    (folder / "files/data/large.bin").write_bytes(LARGE)
    (folder / "files" / PAGE_NAME).write_text(PAGE)
    gate = BlockingTask(folder)
    name = pool.job(gate.task, shell(f"cp -r {folder}/files/. {{{{ troupe_artifacts }}}}"))
    gate.reached()
    pool.socket_service.close()
    try:
        gate.open()
        until(lambda: list(pool.state.glob("*/spool-v1/*/finish")), "the result to be in the spool")
        assert pool.sql("SELECT finished_at FROM job WHERE name = %s", name) == [(None,)]
    finally:
        pool.socket_service.listen()
    pool.succeeded(name)
    assert len(pool.read(name, "artifacts")["artifacts"]) == 2
    uid = pool.get(name)["metadata"]["uid"]
    pool.delete(name)
    until(
        lambda: pool.sql("SELECT 1 FROM job WHERE uid = %s AND deleted_at IS NOT NULL AND archive IS NOT NULL", uid),
        "the archive",
    )
    return name, uid


@pytest.fixture(scope="module")
def launch(team):
    """Runs two steps that leave the same name. The second is in a nested workflow, and its preview writes it too."""
    write = shell(
        "echo {{ 'preview' if ansible_check_mode else 'real' }} >{{ troupe_artifacts }}/report", check_mode=False
    )
    team.template(shell("echo first >{{ troupe_artifacts }}/report"), name="plain")
    team.template(write, name="checked", approval={"preview": True})
    team.template(name="inner", steps=[step("second", "checked")])
    team.template(name="flow", steps=[step("first", "plain"), step("nested", "inner", "first")])
    name = (desk := team.launcher("desk")).launch("flow")
    desk.wait_for_approval_request(name, "nested.second")
    team.approver("boss").decide(name, "nested.second")
    assert desk.outcome(name)["phase"] == "Succeeded"
    return name


def test_the_guide_downloads_a_report(pool, tmp_path):
    follow("guides/download-reports", tmp_path, pool.user_env)


def test_the_command_downloads_from_the_archive(pool, archived, tmp_path):
    name, uid = archived
    done = pool.troupe("artifacts", name, "data", "*.html", "-d", tmp_path)
    assert done.returncode == 0 and "this is from the archive" in done.stderr, done.stderr
    assert (tmp_path / "data/large.bin").read_bytes() == LARGE and (tmp_path / PAGE_NAME).read_text() == PAGE
    missing = pool.troupe("artifacts", name, "*.csv")
    assert missing.returncode == 1 and "no artifact matches '*.csv'" in missing.stderr
    for part in ("artifacts", "artifact?numbers=[1]"):
        assert fetch(f"{pool.log_url}/jobs/{uid}/{part}")[0] == 403


def test_a_launcher_gets_each_steps_files_and_nobody_those_of_a_preview(pool, team, launch, tmp_path):
    team.person("desk").troupe("artifacts", f"launch/{launch}", "-d", tmp_path)
    saved = {str(path.relative_to(tmp_path)): path.read_text() for path in tmp_path.glob("*/*")}
    assert saved == {"first/report": "first\n", "nested.second/report": "real\n"}
    listed = json.loads(team.person("boss").troupe("artifacts", f"launch/{launch}", "--step=nested", "-o", "json"))
    assert [(one["path"], one["step"], one["size"]) for one in listed["artifacts"]] == [
        ("nested.second/report", "nested.second", 5)
    ]
    preview = team.step(launch, "nested.second")["preview"]["job"]
    assert pool.read(preview, "artifacts") == {"artifacts": []}
    assert "[artifacts are not stored for a preview]" in pool.log(preview)


def test_the_console_serves_files_only_as_downloads_and_only_to_readers_of_the_output(pool, team, archived, launch):
    console, (name, uid) = Console(pool), archived
    owner, launcher = console.user("admin", "cluster-admin"), console.user("launcher", "troupe-launcher")
    job = f"jobs/{pool.namespace}/{name}"
    assert console.client(launcher).call(f"{job}/artifact", uid=uid, number=2).status_code == 403
    answer = (client := console.client(owner)).call(f"{job}/artifact", uid=uid, number=2)
    assert answer.text == PAGE
    assert [answer.headers[key] for key in ("Content-Type", "X-Content-Type-Options", "Content-Disposition")] == [
        *("application/octet-stream", "nosniff"),
        "attachment; filename*=UTF-8''%C3%BCber%20%22x%22%20%3Cb%3E.html",
    ]
    assert client.call(f"{job}/artifact", uid=uid, number=3).status_code == 404
    # A file that turns out to be damaged after its first page must not arrive as if it were whole.
    pool.sql(reverse_digests := "UPDATE artifact SET sha256 = reverse(sha256) RETURNING 1")
    try:
        with pytest.raises(requests.exceptions.ChunkedEncodingError):
            client.call(f"{job}/artifact", uid=uid, number=1)
    finally:
        pool.sql(reverse_digests)

    def download_with_keyboard(page, key, path):
        expect(page.locator("#tab-artifacts")).to_be_visible()
        page.keyboard.press(key)
        link = rows(page, "Artifacts").get_by_role("link", name=path, exact=True)
        expect(link).to_be_visible()
        page.keyboard.press("/")
        page.keyboard.press("Tab")
        expect(link).to_be_focused()
        with page.expect_download() as started:
            page.keyboard.press("Enter")
        assert fits(page)
        return started.value.suggested_filename, started.value.path().read_bytes()

    with Browsers.started() as browsers:
        with console.page(browsers, owner, f"{job}?uid={uid}", viewport=PHONE) as page:
            assert download_with_keyboard(page, "7", "data/large.bin") == ("large.bin", LARGE)
            expect(rows(page, "Artifacts").last).to_contain_text(PAGE_NAME)
        with console.page(browsers, launcher, f"launches/{pool.namespace}/{launch}?step=first") as page:
            assert download_with_keyboard(page, "5", "report") == ("report", b"first\n")


@pytest.mark.endurance
def test_files_come_from_an_execution_environment_and_are_in_a_backup(stack, tmp_path):
    stack.started.append(sidecar := Sidecar(stack.folder, ANSIBLE_PYTHON))
    stack.start(RTE_ENGINE_DIR=sidecar.shared, RTE_ANSIBLE_PYTHON="")
    (tmp_path / "large").write_bytes(LARGE)
    fetching = {"fetch": {"src": f"{tmp_path}/large", "dest": "{{ troupe_artifacts }}/", "flat": True}}
    stack.succeeded(name := stack.job(fetching))
    dump = dump_of(stack)
    stack.sql("DELETE FROM artifact_piece RETURNING 1")
    assert "is no longer kept" in stack.troupe("artifacts", name, "-d", tmp_path / "saved").stderr
    restore(stack, dump)
    until(lambda: stack.troupe("artifacts", name, "-d", tmp_path / "saved").returncode == 0, "the download")
    assert (tmp_path / "saved/large").read_bytes() == LARGE


@pytest.mark.endurance
def test_files_wait_out_an_outage_of_the_database_also_if_they_fill_the_spool(fragile, tmp_path):
    fragile.start(RTE_SPOOL_SIZE="1Mi")
    (tmp_path / "large").write_bytes(LARGE)
    gate = BlockingTask(tmp_path)
    name = fragile.job(gate.task, shell(f"cp {tmp_path}/large {{{{ troupe_artifacts }}}}"))
    gate.reached()
    fragile.address.close()
    gate.open()
    until(
        lambda: sum(path.stat().st_size for path in fragile.state.glob("*/spool-v1/*/*.events")) > 2**20,
        "the spool to be full",
    )
    fragile.address.listen()
    fragile.succeeded(name)
    until(lambda: fragile.troupe("artifacts", name, "-d", tmp_path / "saved").returncode == 0, "the download")
    assert (tmp_path / "saved/large").read_bytes() == LARGE
