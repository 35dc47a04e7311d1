"""Tests the Job that `troupe adhoc` builds, and its exit codes. tests/integration/test_adhoc.py runs such Jobs."""

import random
import shlex

import pytest
import yaml

from tests.support.commands import phase, refusal, run
from tests.support.database import new_job
from troupe_cli import ad_hoc
from troupe_core.api.inventory import Inventory
from troupe_core.api.job import playbook_name

PIECES = (*"\n\r\t\"'\\#:-&*!|>{}[],% \x85\u2028\x1b", "\n- hosts: all", "\n      become: true", "\n---\n", "yes", "é")


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def spec_of(cluster, *arguments):
    result = run(cluster, "adhoc", "--dry-run", "-i", "production", *arguments)
    assert result.exit_code == 0, result.output
    return yaml.safe_load(result.stdout)["spec"]


def test_no_text_changes_the_structure_of_the_playbook(cluster):
    chance = random.Random(1)
    for _ in range(60):
        pattern, text = ("x" + "".join(chance.choices(PIECES, k=6)) for _ in range(2))
        playbook = spec_of(cluster, pattern, "-m", "shell", "-a", text)["playbook"]
        (play,) = yaml.safe_load(playbook["inline"])
        (task,) = play.pop("tasks")
        assert play == {"name": "Ansible Ad-Hoc", "hosts": pattern, "gather_facts": False}
        assert task in ({"action": f"shell {text}"}, {"shell": text})
        assert playbook_name(playbook).startswith("adhoc ")


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ("name=nginx state=restarted", "name=nginx state=restarted"),
        ("name=kim password='a b' login_token=c", "name=kim password=******** login_token=********"),
        ('{"name": "kim", "password": "a \\" b"}', '{"name": "kim", "password": ********}'),
        ("password={{ 'a b' | password_hash('sha512') }} name=kim", "password=******** name=kim"),
        ("password='it'\"'s a b\" name=kim", "password=******** name=kim"),
        ("snmp_community=a accessKey=b SSHPASS=c", "snmp_community=******** accessKey=******** SSHPASS=********"),
        ("update_password=always bypass=yes url=x?token=a", "update_password=always bypass=yes url=x?token=********"),
        ("login --db-password a,b --user kim", "login --db-password ******** --user kim"),
        ("repo=https://kim:a@b@git.example:8443/x", "repo=https://kim:********@git.example:8443/x"),
    ],
)
def test_the_description_is_the_command_without_its_passwords(cluster, arguments, shown):
    name = playbook_name(spec_of(cluster, "web", "-m", "user", "-a", arguments, "-b")["playbook"])
    assert shlex.split(name) == ["adhoc", "web", "-m", "user", "-a", shown, "-i", "production", "--become"]


def test_flags_become_the_play_the_task_and_ansibles_settings(cluster):
    flags = "-B 60 -P 0 --task-timeout 5 -u kim -T 3 -f 9 -o -l eu --project-ref ops --ref v2"
    spec = spec_of(cluster, "web", "-a", "uptime", *flags.split())
    (play,) = yaml.safe_load(spec["playbook"]["inline"])
    assert play["tasks"] == [{"action": "command uptime", "async": 60, "poll": 0, "timeout": 5}]
    assert (play["remote_user"], spec["forks"], spec["allowNoHosts"]) == ("kim", 9, False)
    assert (spec["projectRef"], spec["inventory"]) == ({"name": "ops", "ref": "v2"}, {"refs": [{"name": "production"}]})
    env = {one["name"]: one["value"] for one in spec["env"]}
    assert env.items() >= {"ANSIBLE_STDOUT_CALLBACK": "oneline", "ANSIBLE_TIMEOUT": "3"}.items()


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (("web",), 5, "no argument passed to the command module"),
        (("site.yml",), 5, "use troupe run"),
        (("", "-m", "ping"), 5, "the host pattern is empty"),
        (("web", "-m", "ping\nbecome: true"), 5, "only the name of a module"),
        (("web", "-m", "local_action", "-a", "x\ny"), 5, "not a valid action"),
        (("web", "-a", "\udcff"), 5, "UTF-8"),
        (("all", "-m", "ping"), 2, "name the hosts' inventory with -i"),
        (("web", "-m", "ping", "--tree", "out"), 2, "use troupe logs -o json"),
        (("web", "-m", "ping", "-K"), 2, "use --become-secret"),
        (("web", "-m", "ping", "-i", "typo"), 1, "there is no Inventory 'typo'"),
    ],
)
def test_a_bad_command_is_refused_and_creates_nothing(cluster, arguments, code, message):
    result = run(cluster, "adhoc", *arguments)
    assert (result.exit_code, cluster.created) == (code, []) and message in result.stderr


def test_a_user_who_may_not_read_inventories_can_still_name_one(cluster):
    cluster.deny("get inventories")
    assert run(cluster, "adhoc", "web", "-m", "ping", "-i", "production", "--detach").stdout == "adhoc-ping-1\n"


def test_a_local_ansible_cfg_is_refused_unless_an_inventory_is_named(cluster, tmp_path):
    cluster.put(Inventory, "production", inline="web1")
    (tmp_path / "ansible.cfg").touch()
    assert "needs ansible.cfg" in refusal(cluster, "adhoc", "web1", "-m", "ping", "-i", "web1,")
    assert run(cluster, "adhoc", "web1", "-m", "ping", "-i", "production", "--detach").exit_code == 0


@pytest.mark.parametrize(
    ("status", "code"), [(phase("Aborted"), 99), (phase("Abandoned"), 250), (phase("Failed", reason="TimedOut"), 1)]
)
def test_an_ending_that_ansible_lacks_has_a_code_that_no_host_result_has(cluster, status, code):
    assert ad_hoc.exit_code(cluster.add(new_job(), status)) == code
