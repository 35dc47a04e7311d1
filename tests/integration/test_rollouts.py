"""Runs rollouts with an operator and an RTE: the guide, the console's button, bad input, and 500 hosts."""

import pytest
from playwright.sync_api import expect

from hack.kubernetes import RefusedError
from tests.support import browser
from tests.support.generated import MARK, take_marks
from tests.support.guides import follow
from tests.support.marked import mark
from tests.support.plays import local_hosts, playbook
from tests.support.remotes import write_files
from troupe_core import CONTINUED_BY


@pytest.mark.long
def test_the_guide_pauses_after_the_canaries_and_tolerates_one_failure(pool, git, tmp_path):
    full = {"name": "Check the free space", "fail": {"msg": "/var is full"}, "when": "inventory_hostname == 'web05'"}
    hosts = local_hosts(*(f"web{number:02}" for number in range(1, 11)))
    git.commit("ops", {"patch.yml": playbook(full)["inline"], "production": hosts["inline"]})
    pool.secret("git-login", git.login)
    pool.secret("ssh-login", {"username": "deploy", "password": "not-used-locally"})
    follow("guides/canary-rollout", tmp_path, pool.user_env, [("https://git.example.com/ops.git", f"{git.url}/ops")])
    user = pool.get("patch")["metadata"]["annotations"][CONTINUED_BY]
    assert f"The rollout was continued by {user}." in pool.log("patch")


@pytest.mark.long
def test_the_console_shows_the_waves_and_continues_from_the_keyboard(pool):
    name = pool.job(inventory=local_hosts("a", "b", "c"), slices={"size": 2, "first": [1], "pauseAfterFirst": True})
    pool.wait(name, reason="RolloutPaused")
    with browser.ui_page(pool) as page:
        page.set_viewport_size(browser.PHONE)
        browser.visit(page, f"jobs/{pool.namespace}/{name}")
        phases = browser.rows(page, "Waves").locator(".pill")
        expect(phases).to_have_text(["Succeeded", "Paused"])
        assert browser.fits(page)
        page.get_by_role("button", name="Continue").press("Enter")
        expect(page.get_by_role("dialog")).to_contain_text("It goes on with 2 hosts")
        browser.confirm(page, "Continue")
        expect(phases).to_have_text(["Succeeded", "Succeeded"])


def test_the_api_server_refuses_a_wrong_rollout(stack):
    for fields, message in (
        ({"first": [0]}, "greater than or equal to 1"),
        ({"first": ["0%"]}, "should match"),
        ({"first": ["5"]}, "should match"),
        ({"maxFailedHosts": "101%"}, "should match"),
        ({"maxFailedHosts": -1}, "greater than or equal to 0"),
        ({"pauseAfterFirst": True}, "pauseAfterFirst needs first"),
        ({"intervalSeconds": 5}, "intervalSeconds needs first"),
    ):
        with pytest.raises(RefusedError, match=message):
            stack.job(slices={"size": 2} | fields)


class Fleet:
    """500 hosts whose one task leaves a mark, and on which chosen hosts are unreachable until `repair`."""

    HOSTS = tuple(f"host{number:03}" for number in range(500))

    def __init__(self, pool, folder):
        self.pool, self.folder = pool, folder
        write_files(pool.playbooks, {"fleet/action_plugins/mark.py": MARK})

    def start(self, unreachable=(), failing=()):
        (self.folder / "outage").touch()
        task = mark("patch", transient=[*unreachable, *failing])
        task["mark"]["unreachable"] = f"{{{{ inventory_hostname in {[*unreachable]} }}}}"
        return self.pool.job(
            source={"local": {"path": "fleet"}},
            playbook=playbook(task),
            inventory=local_hosts(*self.HOSTS),
            vars={"marks": str(self.folder)},
            slices={"size": 100, "first": [1, "5%"], "pauseAfterFirst": True, "maxFailedHosts": "2%"},
        )

    def continue_after_canaries(self, name):
        self.pool.wait(name, seconds=600, reason="RolloutPaused")
        marked = self.marked()
        assert marked[0] == self.HOSTS[0] and sorted(marked) == [*self.HOSTS[:26]]
        assert self.pool.troupe("resume", name).returncode == 0

    def repair(self):
        (self.folder / "outage").unlink()

    def marked(self):
        return [one.host for one in take_marks(self.folder)]


@pytest.mark.endurance
def test_a_rollout_over_500_hosts(pool, tmp_path):
    fleet, hosts = Fleet(pool, tmp_path), Fleet.HOSTS

    status = pool.ended(fleet.start(failing=hosts[:1]), 600)
    assert status["message"].startswith("canary wave 1: ") and status["hosts"]["untouched"] == 499
    assert fleet.marked() == [hosts[0]]

    fleet.continue_after_canaries(name := fleet.start(unreachable=hosts[30:480:90], failing=hosts[40:490:90]))
    status = pool.ended(name, 600)
    assert status["message"].startswith("all slices ran, and 10 of 500 hosts failed (maxFailedHosts allows 10)")
    assert [status["hosts"][result] for result in ("ok", "failed", "unreachable")] == [490, 5, 5]
    assert sorted(fleet.marked()) == [*hosts[26:]]

    fleet.continue_after_canaries(name := fleet.start(unreachable=hosts[30:36], failing=hosts[130:135]))
    status = pool.ended(name, 600)
    assert status["message"].startswith("11 hosts failed, and maxFailedHosts allows 10; slice 4: ")
    assert sorted(fleet.marked()) == [*hosts[26:226]]

    fleet.repair()
    pool.succeeded(pool.troupe("rerun", "--failed", "--detach", name).stdout.strip(), 600)
    assert sorted(fleet.marked()) == [*hosts[30:36], *hosts[130:135], *hosts[226:]]
