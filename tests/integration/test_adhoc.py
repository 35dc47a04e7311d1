"""Runs ad hoc commands with `troupe adhoc` and with plain `ansible`, and follows docs/guides/ad-hoc-commands.md."""

import re
import shlex
import subprocess
import sys

import pytest

from hack import tools
from tests.support.guides import follow
from tests.support.stack import COLOUR

INVENTORY = f"""
[web]
web1 code=0
web2 code=3
[db]
db1 code=0
[lost]
lost1 code=0 ansible_connection=ssh
[all:vars]
ansible_connection=local
ansible_python_interpreter={sys.executable}
"""
# An error says where its task is written, and quotes that place. `ansible` has no file to quote.
ORIGIN = re.compile(r"(?m)^Origin: .*\n\n(.+\n)+")
# These differ from run to run.
VARYING = re.compile(r'"(ansible_job_id|results_file|start|end|delta)": "[^"]*"|ansible-tmp-[-\d.]+')
WARNING = re.compile(r"\[WARNING].*")


def case(command, code, tier=None, *, warns=None):
    """With `warns`, stderr must hold that text. Otherwise it must have the same warnings as that of `ansible`."""
    return pytest.param(command, code, warns, id=command, marks=[getattr(pytest.mark, tier)] if tier else [])


def comparable(output):
    return [line for line in VARYING.sub("", ORIGIN.sub("", COLOUR.sub("", output))).splitlines() if line.strip()]


@pytest.mark.parametrize(
    ("command", "code", "warns"),
    [
        case("""'web:db' -m raw -a 'echo "{{ word }}: #"; exit {{ code }}' -e 'word={{ 1 + 1 }}'""", 2),
        case("nothing -a true", 0),
        case("""web -m debug -a '{"msg": ["{{ code }}", "yes", 1.5]}' -o""", 0, "long", warns="deprecated"),
        case("web1 -m shell -a 'cat <<END\n- hosts: all\n  a=b\nEND'", 0, "long"),
        case("'all:!lost' --list-hosts", 0, "endurance"),
        case("web -m ping -l db", 1, "endurance", warns="no host matches both"),
        case("web1 -a 'echo a  b \"c  d\" x=y chdir=/'", 0, "endurance"),
        case("web1 -m copy -a 'content=\"a b\\n\" dest=FOLDER/new' --check --diff", 0, "endurance"),
        case("web1 -m service -a 'name=no-such-service state=restarted' --become --check", 2, "endurance"),
        case("web1 -a 'echo late' -B 30 -P 1", 0, "endurance"),
        case("web1 -a true -B 30 -P 0", 0, "endurance"),
        case("web1 -a true --check", 0, "endurance"),
        case("web1 -m raw -a 'sleep 20' --task-timeout 1", 2, "endurance"),
        case("web1 -m no_such_module -a a=b", 2, "endurance"),
        case("web1 -m debug -a 'msg=\"unbalanced'", 4, "endurance", warns="unbalanced"),
        case("web2,lost1 -m raw -a 'exit {{ code }}' -e ansible_ssh_executable=FOLDER/unreachable", 4, "endurance"),
        case("nothing --list-hosts", 0, "endurance", warns="No hosts matched"),
        case("web -m ping -l nothing", 1, "endurance"),
    ],
)
def test_the_output_and_the_exit_code_are_those_of_ansible(pool, tmp_path, command, code, warns):
    (tmp_path / "hosts").write_text(INVENTORY)
    (pool.playbooks / "unreachable").write_text("#!/bin/sh\necho no route >&2; exit 255\n")
    (pool.playbooks / "unreachable").chmod(0o755)
    arguments = [*shlex.split(command.replace("FOLDER", str(pool.playbooks))), "-i", "hosts", "-f", "1"]
    env = {"PATH": tools.search_path(), "HOME": str(tmp_path), "LC_ALL": "C.UTF-8"}
    env |= {"ANSIBLE_REMOTE_TMP": f"{tmp_path}/tmp", "ANSIBLE_ASYNC_DIR": f"{tmp_path}/async"}
    argv, options = [tools.program("ansible"), *arguments], {"capture_output": True, "stdin": subprocess.DEVNULL}
    plain = subprocess.run(argv, cwd=tmp_path, env=env, text=True, **options)
    ours = pool.troupe("adhoc", *arguments, cwd=tmp_path)

    assert (ours.returncode, plain.returncode) == (code, code), ours.stdout + ours.stderr + plain.stderr
    assert comparable(ours.stdout) == comparable(plain.stdout)
    assert warns in ours.stderr if warns else WARNING.findall(ours.stderr) == WARNING.findall(plain.stderr)


def test_a_broken_inventory_is_an_error_although_no_matching_host_is_none(pool, tmp_path):
    (tmp_path / "hosts").write_text("[web\nweb1\n")
    result = pool.troupe("adhoc", "web", "-m", "ping", "-i", "hosts", cwd=tmp_path)
    assert result.returncode == 1 and "Failed" in result.stderr


@pytest.mark.long
def test_the_guide_runs_a_command_that_history_shows_with_its_user(pool, team, sshd, tmp_path):
    pool.secret("ssh-login", sshd.login())
    variables = sshd.inventory()["inline"].strip().removeprefix("target")
    follow(
        "guides/ad-hoc-commands",
        tmp_path,
        pool.user_env,
        [("    web1\n    web2\n    [db]", f"    web1{variables}\n    web2\n    [db]")],
    )

    team.troupe("adhoc", "web1", "-m", "debug", "-a", "msg='a b'", "-i", "production", "--name", "hello")
    pool.delete("hello")
    assert re.search(r"hello +Succeeded +owner +adhoc web1 -m debug -a 'msg=", team.troupe("history"))
