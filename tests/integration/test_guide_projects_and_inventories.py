"""Follows docs/guides/projects-and-inventories.md with two SSH servers on loopback, each with keys of its own."""

import pytest

from tests.support.guides import follow
from tests.support.plays import playbook, shell
from tests.support.remotes import Sshd, write_files


@pytest.mark.long
def test_the_guide_reaches_two_groups_with_their_own_keys(pool, git, sshd, tmp_path):
    servers = {"web": sshd, "db": Sshd(pool)}
    lines = (
        f"[{group}]\n" + one.inventory()["inline"].replace("target", f"{group}1") for group, one in servers.items()
    )
    git.commit("cmdb", {"production": "".join(lines)})
    git.commit("ops", {"ping.yml": playbook(shell("true", name="Check the connection", changed_when=False))["inline"]})
    files = {f"{group}_key": one.key for group, one in servers.items()}
    files["known_hosts"] = "".join(one.known_hosts for one in servers.values())
    write_files(tmp_path, files | {"git_token": git.login["password"], "ca.crt": git.login["ca.crt"]})

    replacements = [
        ("username=deploy", f"username={sshd.user}"),
        ("https://git.example.com/ops.git", f"{git.url}/ops"),
        ("https://git.example.com/cmdb.git", f"{git.url}/cmdb"),
        ("password=git_token", "password=git_token --from-file=ca.crt"),
    ]
    follow("guides/projects-and-inventories", tmp_path, pool.user_env, replacements)
    assert all("Accepted publickey" in one.output() for one in servers.values())
