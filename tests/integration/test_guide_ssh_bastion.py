"""Follows docs/guides/ssh-bastion.md with two SSH servers on loopback, of which one is the bastion."""

import pytest

from tests.support.guides import follow
from tests.support.plays import playbook
from tests.support.remotes import Sshd, write_files


def start_bastion(pool, host):
    """Returns an sshd that accepts the host's key pair, forwards only to that host, and logs what it forwards."""
    bastion, process = Sshd(pool), pool.started[-1]
    config = bastion.folder / "config"
    # sshd uses the first value that it finds for each setting.
    settings = f"AuthorizedKeysFile {host.folder}/authorized\nPermitOpen 127.0.0.1:{host.port}\nLogLevel DEBUG1\n"
    config.write_text(settings + config.read_text())
    process.stop()
    process.start()
    process.await_that(lambda: bastion.output().count("Server listening") == 2, "the bastion")
    return bastion


@pytest.mark.long
def test_the_guide_runs_a_repositorys_playbook_through_the_bastion(pool, git, sshd, tmp_path):
    bastion = start_bastion(pool, sshd)
    site = playbook({"name": "Check the connection", "ansible.builtin.ping": {}}, hosts="web")["inline"]
    inventory = "[web]\n" + sshd.inventory()["inline"].replace("target", "web1")
    commit = git.commit("ops", {"site.yml": site, "production": inventory})
    write_files(tmp_path, {"deploy_key": sshd.key, "git_token": git.login["password"], "ca.crt": git.login["ca.crt"]})
    (tmp_path / "deploy_key").chmod(0o600)

    replacements = [
        ("ssh-keyscan bastion.example.com", f"ssh-keyscan -t ed25519 -p {bastion.port} 127.0.0.1"),
        ("ssh-keyscan web1.example.com", f"ssh-keyscan -t ed25519 -p {sshd.port} 127.0.0.1"),
        ("ProxyJump=deploy@bastion.example.com", f"ProxyJump={bastion.user}@127.0.0.1:{bastion.port}"),
        ("deploy@bastion.example.com", f"-p {bastion.port} {bastion.user}@127.0.0.1"),
        ("username=deploy", f"username={sshd.user}"),
        ("https://git.example.com/ops.git", f"{git.url}/ops"),
        ("password=git_token", "password=git_token --from-file=ca.crt"),
    ]
    follow("guides/ssh-bastion", tmp_path, pool.user_env, replacements)

    assert pool.status("first-run")["revision"] == commit
    # Only the Job asks the bastion to forward a connection, and the host has had no login besides those forwarded.
    forwarded = bastion.output().count(f"target 127.0.0.1 port {sshd.port}")
    assert forwarded == sshd.output().count("Accepted publickey") > 0
