"""Each host is offered only the key and passwords of its own `credentials` entry, as the logs of real sshds show."""

import base64
import http.server
import os
import re
import subprocess
import threading

import pytest

from tests.support.inventories import entry, git_server, inputs_with, resolved
from tests.support.marked import mark, play
from tests.support.remotes import LOGIN_PASSWORD, Sshd, new_key

HOST_VARS = "[all:vars]\nansible_host=127.0.0.1\nansible_python_interpreter=/usr/bin/python3\n"
AS_APP = {"raw": "test $(id -un) = app", "become": True, "become_method": "su", "become_user": "app"}
needs_own_ansible = pytest.mark.skipif("TROUPE_TEST_ANSIBLE_PYTHON" in os.environ, reason="it may lack the library")


class Server(Sshd):
    """An sshd with a key and a become password of its own, which logs every key that it is offered."""

    def __init__(self, harness, name, settings=""):
        self.name, self.become = name, {"password": f"{name}-become-password"}
        super().__init__(harness, settings=f"LogLevel VERBOSE\n{settings}", become_password=self.become["password"])
        self.own_key = subprocess.check_output(["ssh-keygen", "-lf", self.folder / "key.pub"], text=True).split()[1]

    def offered(self):
        """Returns the fingerprints of all keys that clients have offered, accepted or not, and any failed logins."""
        return set(re.findall(r"SHA256:[\w+/]+|Failed password|[Ii]nvalid user", self.output()))


@pytest.fixture
def git(harness):
    yield from git_server(harness)


@pytest.fixture(scope="module")
def servers(harness):
    started = [Server(harness, name) for name in ("web", "db", "rest")]
    if not started[0].has_accounts:
        pytest.skip("accounts with passwords need root")
    return started


def run(playbook_runner, servers, *plays, hosts="", secrets=None, **more):
    """Runs with one entry for the group `web` and one for `db`. The Job's own credentials are for the third server."""
    text = "".join(f"[{one.name}]\n{one.name}1\n[{one.name}:vars]\nansible_port={one.port}\n" for one in servers)
    entries = [entry("web", "web", "web-su"), entry("web:db", "db", "db-su")]
    inventory = {"name": "it", "inline": f"{text}{hosts}\n{HOST_VARS}", "credentials": entries}
    given = {one.name: one.login() for one in servers} | {f"{one.name}-su": one.become for one in servers}
    own = {"sshSecretRef": {"name": "rest"}, "becomeSecretRef": {"name": "rest-su"}}
    inputs = inputs_with(given | (secrets or {}))
    return playbook_runner.run(*plays, inputs=inputs, credentials=own, **resolved(inventory), **more)


def assert_only_own_keys(servers):
    assert [one.offered() for one in servers] == [{one.own_key} for one in servers]


def test_one_job_reaches_groups_with_different_keys_and_become_passwords(playbook_runner, servers):
    delegated = AS_APP | {"delegate_to": "{{ item }}", "loop": ["db1", "rest1", "web1"]}
    leaks = mark("leaks", "{{ hostvars.db1 | select('search', 'pass|key_file|ansible_user') | list }}")
    job = run(
        playbook_runner,
        servers,
        play("all", {"raw": "true"}, {"meta": "reset_connection"}, AS_APP),
        play("web", delegated, leaks, {"add_host": {"name": "db2", "groups": "db"}}),
        play("db2", AS_APP),
        files={"ansible.cfg": "[defaults]\nremote_user = nobody"},
    )
    assert job.results == dict.fromkeys(("web1", "db1", "db2", "rest1"), "ok"), (job.message, job.log)
    assert playbook_runner.marks() == ["web1 leaks"]
    assert_only_own_keys(servers)


@pytest.mark.long
@pytest.mark.parametrize(
    "way",
    [
        {},
        {"accelerate": True},
        {"files": {"ansible.cfg": "[ssh_connection]\nssh_executable = /usr/bin/ssh\nsftp_executable = /usr/bin/sftp"}},
        pytest.param({"env": [{"name": "ANSIBLE_TRANSPORT", "value": "paramiko_ssh"}]}, marks=needs_own_ansible),
    ],
    ids=["ssh", "accelerate", "own programs", "paramiko"],
)
def test_facts_file_transfers_and_become_use_the_hosts_entry(playbook_runner, servers, way):
    job = run(playbook_runner, servers, play("web:db", AS_APP, gather_facts=True, gather_subset="!all,!min"), **way)
    assert job.phase == "Succeeded" and "transfer mechanism failed" not in job.log, (job.message, job.log)
    assert_only_own_keys(servers[:2])


def test_variables_win_over_an_entry_and_hosts_at_one_address_share_no_login(playbook_runner, servers, harness):
    extra = Server(harness, "extra")
    port, known = f"ansible_port={extra.port}", {"known_hosts": extra.known_hosts}
    own_key = f"ansible_ssh_private_key_file={extra.folder}/key"
    hosts = f"[web]\npassword {port}\nown {port} {own_key}\n[db]\ntwin {port}\nliteral"
    secrets = {"web": known | {"username": "deploy", "password": LOGIN_PASSWORD}, "db": {"username": "{{ 6 * 7 }}"}}
    job = run(
        playbook_runner,
        servers,
        play("password,own", {"raw": "true"}),
        play("literal", mark("user", "{{ ansible_user }}")),
        play("literal", mark("keyword", "{{ ansible_user }}"), remote_user="someone"),
        # The host `password` has an open control socket for this very address, port and user.
        play("twin", {"raw": "true"}, remote_user="deploy"),
        hosts=hosts,
        secrets=secrets,
    )
    assert playbook_runner.marks() == ["literal user {{ 6 * 7 }}", "literal keyword someone"], job.log
    assert job.results == dict.fromkeys(("password", "own", "literal"), "ok") | {"twin": "unreachable"}, job.log


def test_the_entries_of_one_inventory_do_not_reach_the_hosts_of_another(playbook_runner):
    inventories = [
        {"name": name, "inline": f"{name}1", "credentials": [entry("all", name)]} for name in ("test", "live")
    ]
    inventories.append({"name": "bare", "inline": "bare1"})
    job = playbook_runner.run(
        play("all:localhost", mark("as", "{{ ansible_user }}"), serial=1),
        inputs=inputs_with({name: {"username": name} for name in ("test", "live", "job")}),
        credentials={"sshSecretRef": {"name": "job"}},
        **resolved(*inventories),
    )
    assert job.phase == "Succeeded", (job.message, job.log)
    assert playbook_runner.marks() == ["test1 as test", "live1 as live", "bare1 as job", "localhost as job"]


@pytest.mark.long
@needs_own_ansible
def test_winrm_gets_the_user_and_password_of_its_entry(playbook_runner, servers):
    logins = set()

    class Refuser(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            logins.add(base64.b64decode(self.headers["Authorization"].split()[1]).decode())
            self.send_error(401)

    with http.server.HTTPServer(("127.0.0.1", 0), Refuser) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = f"ansible_connection=winrm ansible_winrm_scheme=http ansible_port={server.server_port}"
        secrets = {"db": {"username": "Administrator", "password": "windows-password"}}
        run(playbook_runner, servers, play("win", {"raw": "dir"}), hosts=f"[db]\nwin {variables}", secrets=secrets)
        server.shutdown()
    assert logins == {"Administrator:windows-password"}


def test_a_signed_certificate_logs_in_to_hosts_and_to_git_where_only_its_authority_is_trusted(harness, git, tmp_path):
    new_key(authority := tmp_path / "authority")
    (trusted := harness.folder / "authority.pub").write_text((tmp_path / "authority.pub").read_text())
    sshd = Sshd(harness, settings=f"AuthorizedKeysFile none\nTrustedUserCAKeys {trusted}\n")
    subprocess.run(
        ["ssh-keygen", "-qs", authority, "-I", "test", "-n", sshd.user, sshd.folder / "locked.pub"], check=True
    )
    certificate = (sshd.folder / "locked-cert.pub").read_text()
    key = sshd.login(**{"ssh-privatekey": sshd.locked_key, "passphrase": "open sesame"})
    git.commit("signed", {"site.yml": "- {hosts: all, gather_facts: false, tasks: [raw: id]}"})
    spec = {"playbook": {"path": "site.yml"}, "inventory": sshd.inventory()}
    spec["source"] = {"git": {"url": f"ssh://127.0.0.1:{sshd.port}{git.root}/signed", "secretRef": {"name": "it"}}}
    spec["credentials"] = {"sshSecretRef": {"name": "it"}}

    def run_with(secret):
        return harness.run(spec, inputs_with({"it": secret}))

    assert "Permission denied" in run_with(key).message
    job = run_with(key | {"ssh-certificate": "\ufeff" + certificate.strip() + "\r\n"})
    assert job.results == {"target": "ok"}, (job.message, job.log)
    for secret, words in (
        (key | {"ssh-certificate": (sshd.folder / "locked.pub").read_text()}, "is not an OpenSSH certificate"),
        (sshd.login(**{"ssh-certificate": certificate}), "was signed for another key"),
        ({"ssh-certificate": certificate}, "needs its key"),
    ):
        job = run_with(secret)
        assert job.reason == "InvalidCredentials" and words in job.message, job.message
