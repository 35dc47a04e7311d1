"""Follows the guides to a help desk form and to patching, with a real git server, sshd and mail server."""

import pytest

from hack.kubernetes import ROOT
from hack.processes import until
from tests.support.guides import BLOCK, assert_shown, follow
from tests.support.inboxes import LOOPBACK, Mailbox
from tests.support.stack import Stack

pytestmark = pytest.mark.long

REPOSITORY = "https://git.example.com/ops.git"
JOB_NAME = r"patch-now(-\w{5})+"
# This stands for the reader's playbook. It records each host that it runs on, and fails the first time on web2.
PATCH = """
- hosts: web
  gather_facts: false
  tasks:
    - name: Record the run
      ansible.builtin.raw: echo {{ inventory_hostname }} >>{{ folder }}/runs; grep -c web2 {{ folder }}/runs || true
      register: runs
      changed_when: false
    - name: Check the free space
      ansible.builtin.fail: {msg: /var is full}
      when: inventory_hostname == "web2" and runs.stdout | int == 1
    - name: Install the updates
      ansible.builtin.set_fact: {is_patched: true}
      changed_when: true
"""


@pytest.fixture(scope="module")
def pool(servers):
    """An RTE, and an operator that may send messages to the tests' mail server."""
    with Stack.open(servers) as opened:
        yield opened.start(operator=LOOPBACK)


@pytest.fixture(scope="module")
def host_folder(pool, sshd, git):
    """Creates the reader's Secrets and inventory, and returns a folder in which the hosts may write."""
    pool.secret("ssh-login", sshd.login())
    pool.secret("git-login", git.login)
    (folder := pool.folder / "hosts").mkdir()
    folder.chmod(0o777)
    variables = f"ansible_host=127.0.0.1 ansible_port={sshd.port} ansible_python_interpreter=/usr/bin/python3"
    git.commit("ops.git", {"production": f"[web]\nweb[1:3] {variables} folder={folder}\n"})
    return folder


def block_of(guide, start):
    """Returns the guide's fenced block that starts with this text."""
    blocks = BLOCK.findall((ROOT / "docs/guides" / f"{guide}.md").read_text())
    return next(block for _, _, block in blocks if block.startswith(start))


def test_the_help_desk_changes_a_host_once_an_approver_has_seen_the_diff(pool, git, host_folder, tmp_path):
    playbook = block_of("help-desk-form", "# banner.yml").replace("/var/www/html", str(host_folder))
    git.commit("ops.git", {"banner.yml": playbook})
    replace = [(REPOSITORY, f"{git.url}/ops.git"), ("/var/www/html", str(host_folder))]

    printed = follow("guides/help-desk-form", tmp_path, pool.user_env, replace)

    assert (host_folder / "banner.txt").read_text() == "Maintenance tonight at 22:00\n"
    assert printed.count("+Maintenance tonight") == 1, "only the approver may see the diff"


def test_a_failed_patch_run_is_reported_and_rerun_on_the_failed_host_only(pool, git, host_folder, tmp_path):
    git.commit("ops.git", {"patch.yml": PATCH})
    mailbox = Mailbox(pool.cleanup)
    replace = [(REPOSITORY, f"{git.url}/ops.git"), ("https://chat.example.com/WEBHOOK", mailbox.url)]

    follow("guides/nightly-patching", tmp_path, pool.user_env, replace, varying=[JOB_NAME])

    assert sorted((host_folder / "runs").read_text().split()) == ["web1", "web2", "web2", "web3"]
    mail = until(lambda: next((one for one in mailbox.mails if "failed" in one["Subject"]), None), "the message")
    shown = block_of("nightly-patching", "Job ops/").replace("git.example.com", git.url.removeprefix("https://"))
    received = f"{mail['Subject']}\n{mail.get_body().get_content()}".replace(pool.namespace, "ops")
    assert_shown(shown, received, varying=[JOB_NAME])


def test_patch_tuesday_waits_for_its_window_and_then_patches_the_canaries_first(pool, git, host_folder, tmp_path):
    record = "echo {{ inventory_hostname }} >>{{ folder }}/waves"
    git.commit("ops.git", {"monthly.yml": f"[{{hosts: web, gather_facts: false, tasks: [raw: '{record}']}}]"})
    # A start in the far future keeps the window closed and the CronJob idle, on whichever day the test runs.
    replace = [
        (REPOSITORY, f"{git.url}/ops.git"),
        ("FREQ=MONTHLY", "DTSTART:21500101T000000 FREQ=MONTHLY"),
        ("intervalSeconds: 600", "intervalSeconds: 0"),
        ("patch.yml", "monthly.yml"),
    ]

    printed = follow("guides/patch-tuesday", tmp_path, pool.user_env, replace, varying=[r"monthly-now-\w{5}"])

    assert "2150-01-13" in printed
    assert (host_folder / "waves").read_text().split() == ["web1", "web2", "web3"]
