"""With `accelerate`, each task gives plain Ansible's result, or runs the usual way and says so in the output.

`accelerate` runs modules in forks of a Python that stays on the host. The host here is a real sshd on loopback.
"""

import json
import re
import tempfile
from pathlib import Path

import pytest

from hack import tools
from hack.processes import until
from tests.support.job_harness import plain, recap_of
from tests.support.plays import playbook, processes_naming
from tests.support.remotes import BECOME_PASSWORD, Sshd, write_files
from troupe_core.protocol.inputs import Inputs

SUDOERS = "deploy ALL=(ALL:ALL) SETENV: ALL\nDefaults targetpw, timestamp_timeout=0, !lecture, !fqdn\n"


class SudoHost(Sshd):
    """An sshd with sudo, where root has the become password. Writes to /etc stay in its own mount namespace."""

    def _make_accounts(self):
        super()._make_accounts()
        layer, shadow = self.folder / "layer", (self.folder / "shadow").read_text()
        passwd = (self.folder / "passwd").read_text().replace(":/root:", f":{layer}/root:")
        shadow += re.search(r"^app(:.*\n)", shadow, re.MULTILINE).expand(r"root\1")
        write_files(self.folder, {"passwd": passwd, "shadow": shadow, "sudoers": SUDOERS})
        layer.mkdir()
        script = f"mount -t tmpfs -o mode=755 tmpfs {layer}; cd {layer}; mkdir -p etc work root usr/bin usr/libexec; "
        script += f"cp {self.folder}/passwd {self.folder}/shadow {self.folder}/sudoers etc; chmod 440 etc/sudoers; "
        script += "mount -t overlay -o lowerdir=/etc,upperdir=etc,workdir=work overlay /etc; "
        if (sudo := Path(tools.program("sudo"))).is_relative_to(tools.UNPACKED):
            script += f"cp -a {sudo} usr/bin; cp -a {sudo.parents[1]}/libexec/sudo usr/libexec; "
            script += "mount -t overlay -o lowerdir=usr:/usr overlay /usr; "
        return script + "cd /; mount -t tmpfs -o mode=755 tmpfs /run; mkdir /run/sshd /run/empty; "


@pytest.fixture(scope="module")
def sshd(harness):
    return SudoHost(harness)


@pytest.fixture
def as_root(sshd):
    if not sshd.has_accounts:
        pytest.skip("accounts with passwords need root")


@pytest.fixture
def both(harness, sshd, tmp_path):
    """Runs the tasks with `accelerate` and with plain Ansible, and asserts that they agree.

    It returns the values that the tasks showed (see `show`), and the reasons given for not accelerating a task.
    """

    def both(*tasks, files=None, host="", settings=""):
        project = harness.projects / tmp_path.name
        files = {
            "site.yml": playbook(*tasks)["inline"],
            "hosts": sshd.inventory(host)["inline"],
            "ansible.cfg": settings,
        } | (files or {})
        secrets = {"ssh": sshd.login(), "become": {"password": BECOME_PASSWORD}}
        inputs = Inputs(
            secrets={name: {key: text.encode() for key, text in data.items()} for name, data in secrets.items()}
        )
        spec = harness.project(tmp_path.name, files) | {"accelerate": True}
        spec["credentials"] = {"sshSecretRef": {"name": "ssh"}, "becomeSecretRef": {"name": "become"}}
        job = harness.run(spec, inputs)

        write_files(tmp_path, {"known_hosts": sshd.known_hosts, "become": BECOME_PASSWORD})
        arguments = [f"--user={sshd.user}", f"--private-key={sshd.folder}/key", "-i", "hosts", "site.yml"]
        arguments += [f"--ssh-common-args=-o UserKnownHostsFile={tmp_path}/known_hosts"]
        arguments += [f"--become-password-file={tmp_path}/become"]
        with tempfile.TemporaryDirectory() as sockets:  # The path of a socket must be short.
            code, output = plain(project, *arguments, env={"ANSIBLE_SSH_CONTROL_PATH_DIR": sockets})
            for master in processes_naming(sockets):
                master.kill()
        assert (code, job.phase) == (0, "Succeeded"), output + job.log
        assert summarize(job.log) == summarize(output), job.log
        return summarize(job.log)[0], re.findall(r"^accelerate: (.*), so such tasks run the usual way", job.log, re.M)

    return both


def summarize(log):
    seen = [json.loads(f'"{text}"') for text in re.findall(r'^ *"msg": "SEEN (.*)"$', log, re.MULTILINE)]
    return seen, recap_of(log), re.findall(r"WARNING.*", log)


def show(task, value="r.stdout", **more):
    """Returns the task, and a second task that prints `value` from its result for comparison."""
    return task | {"register": "r"} | more, {"debug": {"msg": f"SEEN {{{{ {value} }}}}"}}


def module(body):
    """Returns the source of an Ansible module that runs `body`."""
    lines = "from ansible.module_utils.basic import AnsibleModule", "import atexit, locale, os, signal, sys, time"
    return "\n".join([*lines, "module = AnsibleModule({})", body])


FOLDER = {"tempfile": {"state": "directory"}, "register": "folder"}
REMOVE_FOLDER = {"file": {"path": "{{ folder.path }}", "state": "absent"}}
# The module `litter` changes all the process state that it can, and `state` reports that state.
LIBRARY = {
    "library/litter.py": module(
        "import colorsys, resource\n"
        "from ansible.module_utils import basic\n"
        "os.umask(0o77); os.chdir('/usr'); os.environ['LITTER'] = '1'; os.nice(3); basic.LITTER = True\n"
        "locale.setlocale(locale.LC_ALL, 'C'); signal.signal(signal.SIGUSR2, signal.SIG_IGN)\n"
        "resource.setrlimit(resource.RLIMIT_NOFILE, (99, 99)); module.exit_json()"
    ),
    "library/state.py": module(
        "import resource\n"
        "from ansible.module_utils import basic\n"
        "state = [os.umask(0), os.path.exists('site.yml') or os.getcwd(), os.getenv('LITTER'), os.nice(0), hasattr(basic, 'LITTER')]\n"
        "state += [locale.setlocale(locale.LC_ALL), signal.getsignal(signal.SIGUSR2), 'colorsys' in sys.modules]\n"
        "state += [resource.getrlimit(resource.RLIMIT_NOFILE), time.tzname, '/extra' in sys.path, os.getenv('NONE')]\n"
        "module.exit_json(stdout=str(state), parent=os.getppid())"
    ),
}


@pytest.mark.parametrize("host", ["", pytest.param("ansible_connection=local", marks=pytest.mark.long)])
def test_a_modules_changes_to_its_process_do_not_affect_the_next_module(both, sshd, host):
    (folder := sshd.folder / "uploads").mkdir(exist_ok=True)
    folder.chmod(0o777)
    seen, notes = both(
        *show({"state": {}}),
        {"litter": {}},
        *show({"state": {}}),
        *show({"copy": {"content": "a", "dest": str(folder / "{{ now().timestamp() }}")}}, "r.mode"),
        files=LIBRARY,
        host=host,
    )
    assert seen[0] == seen[1] and seen[2] == "0644" and notes == []


def run_accelerated(harness, sshd, *tasks, meanwhile=None):
    spec = {"playbook": playbook(*tasks), "inventory": sshd.inventory(), "accelerate": True}
    inputs = Inputs(secrets={"ssh": {key: text.encode() for key, text in sshd.login().items()}})
    return harness.run(spec | {"credentials": {"sshSecretRef": {"name": "ssh"}}}, inputs, abort_when=meanwhile)


@pytest.mark.long
def test_a_task_whose_connection_is_lost_is_not_repeated_and_the_next_logs_in_again(harness, sshd):
    (starts := sshd.folder / "starts").touch()
    starts.chmod(0o666)
    cut = []

    def cut_once():
        if starts.read_text() and not cut:
            cut.extend(one for one in processes_naming(str(harness.folder / "rte")) if "[mux]" in one.cmdline()[0])
            cut[0].kill()

    endless = {"shell": f"echo started >>{starts}; sleep 600", "ignore_unreachable": True}
    job = run_accelerated(harness, sshd, endless, {"ping": {}}, meanwhile=cut_once)
    assert job.phase == "Succeeded" and "UNREACHABLE" in job.log and "accelerate:" not in job.log, job.log
    assert starts.read_text() == "started\n"


def test_a_task_that_times_out_blocks_no_later_task_and_ends_with_the_run(harness, sshd, tmp_path):
    endless = {"shell": f"while sleep 1; do : {tmp_path}; done", "timeout": 2, "ignore_errors": True}
    job = run_accelerated(harness, sshd, {"ping": {}}, endless, {"ping": {}})
    assert (job.phase, job.rows["target"]["ok"]) == ("Succeeded", 3) and "Timed out after 2" in job.log, job.log
    until(lambda: not processes_naming(str(tmp_path)), "the endless task to end")


@pytest.mark.endurance
def test_a_module_starts_and_ends_as_in_an_interpreter_of_its_own(both):
    environment = {"TZ": "JST-9", "LANG": "C.UTF-8", "PYTHONPATH": "/extra", "NONE": None}
    home = {"environment": {"HOME": "{{ folder.path }}"}}
    install = "d=$(/usr/bin/python3 -m site --user-site); mkdir -p $d; echo 'NAME = \"new\"' >$d/installed.py"
    files = LIBRARY | {
        "library/needs.py": module("import installed; module.exit_json(stdout=installed.NAME)"),
        "library/dies.py": module("os._exit(3)"),
        "library/ends.py": module("atexit.register(os.mkdir, os.path.expanduser('~/ended')); module.exit_json()"),
        "library/shares.py": module("from ansible.module_utils.own import NAME; module.exit_json(stdout=NAME)"),
        "module_utils/own.py": "NAME = 'own'",
    }
    seen, notes = both(
        FOLDER,
        *show({"state": {}}, environment=environment),
        *show({"needs": {}}, "r.failed", ignore_errors=True, **home),
        {"shell": install, **home},
        *show({"needs": {}}, **home),
        *show({"dies": {}}, "r.rc", ignore_errors=True),
        {"ends": {}, **home},
        *show({"command": "ls {{ folder.path }}"}),
        *show({"shares": {}}),
        *show({"setup": {"gather_subset": "min"}}, "r.ansible_facts.ansible_user_id"),
        REMOVE_FOLDER,
        files=files,
    )
    assert "JST" in seen[0] and seen[1:6] == ["True", "new", "3", "ended", "own"] and notes == []


@pytest.mark.endurance
def test_files_are_uploaded_and_fetched_and_a_reset_logs_in_again(both):
    def described(name):
        return show({"stat": {"path": f"{{{{ folder.path }}}}/{name}"}}, "[r.stat.mode, r.stat.checksum]")

    git = "git init -q origin && git -C origin -c user.name=a -c user.email=a@example.com commit -qm a --allow-empty"
    seen, notes = both(
        FOLDER,
        {"shell": git, "args": {"chdir": "{{ folder.path }}"}},
        {"git": {"repo": "{{ folder.path }}/origin", "dest": "{{ folder.path }}/clone", "umask": "0077"}},
        {"copy": {"src": "{{ item }}", "dest": "{{ folder.path }}/"}, "loop": ["small", "large"]},
        {"meta": "reset_connection"},
        {"wait_for_connection": {}},
        {"lineinfile": {"path": "{{ folder.path }}/small", "line": "added"}},
        *described("small"),
        *described("large"),
        *show({"fetch": {"src": "{{ folder.path }}/small", "dest": "fetched"}}, "lookup('file', r.dest) | length"),
        REMOVE_FOLDER,
        files={"small": "ünicode\n", "large": bytes(range(256)) * 5000},
    )
    assert all(line.startswith("['0644'") for line in seen[:2]) and seen[2] == "13" and notes == []


WHO = {"shell": "echo $(id -un) $(id -gn) $HOME $PWD $KEPT"}


@pytest.mark.usefixtures("as_root")
@pytest.mark.parametrize(
    "method", [pytest.param("sudo", marks=pytest.mark.long), pytest.param("su", marks=pytest.mark.endurance)]
)
def test_the_root_agent_logs_in_again_after_its_groups_have_changed(both, method):
    root = {"become": True, "become_method": method}
    seen, notes = both(
        *show(WHO, **root),
        *show({"command": "id -Gn"}, **root),
        {"command": "/usr/sbin/groupadd --users root later", **root},
        *show({"command": "id -Gn"}, **root),
        {"command": "/usr/sbin/groupdel later", **root},
    )
    assert seen[0].startswith("root root ") and seen[1:] == ["root", "root later"] and notes == []


@pytest.mark.long
@pytest.mark.usefixtures("as_root")
def test_other_become_settings_run_the_usual_way_and_say_so(both):
    su = {"become_method": "su"}
    cases = {
        "become_flags '--login' are": su | {"become_flags": "--login"},
        "become_exe 'su -' is": su | {"become_exe": "su -"},
        "become_flags '-S -s' are": {"become_flags": "-S -s"},
        "become_flags '-S -g daemon' are": {"become_flags": "-S -g daemon"},
        "become_flags '-k --preserve-env=KEPT' are": {"become_flags": "-k --preserve-env=KEPT"},
        "the become option 'sudo_chdir' is": {"vars": {"ansible_sudo_chdir": "/usr"}},
        "a become_user other than root is": {"become_user": "app", "vars": {"ansible_pipelining": True}},
    }
    _, notes = both(*(task for case in cases.values() for task in show(WHO, become=True, **case)))
    assert notes == [f"{case} not supported" for case in cases]


@pytest.mark.long
@pytest.mark.usefixtures("as_root")
def test_a_failure_to_start_gives_ansibles_own_error(both):
    wrong = {"become": True, "become_method": "su", "vars": {"ansible_become_password": "wrong-password"}}
    no_python = {"vars": {"ansible_python_interpreter": "/none"}}
    seen, notes = both(
        *show({"ping": {}}, "r.msg", ignore_errors=True, **no_python),
        *show({"ping": {}}, "r.msg", ignore_errors=True, **wrong),
    )
    assert "'/none' was not found" in seen[0] and "Incorrect su password" in seen[1]
    assert [note.partition(" on a host")[0] for note in notes] == [
        "Mitogen could not start",
        "Mitogen could not use su",
    ]


@pytest.mark.long
def test_other_kinds_of_task_run_the_usual_way_and_say_so(both):
    seen, notes = both(
        *show({"raw": "echo raw"}, "r.stdout | to_json"),
        *show({"command": "echo later"}, poll=1, **{"async": 60}),
        {"gather_facts": {"parallel": True}, "vars": {"ansible_facts_modules": ["ping", "ansible.builtin.ping"]}},
        *show({"in_shell": {}}),
        *show({"command": "echo terminal"}, vars={"ansible_ssh_extra_args": "-tt"}),
        *show({"command": "echo own"}, vars={"ansible_connection": "own"}),
        files={
            "library/in_shell": '#!/bin/sh\necho \'{"stdout": "shell"}\'\n',
            "connection_plugins/own.py": "from ansible.plugins.connection.local import DOCUMENTATION, Connection as Local\n"
            "class Connection(Local): pass\n",
        },
    )
    assert seen == ['"raw\\r\\n"', "later", "shell", "terminal", "own"]
    assert notes == [
        "'raw' runs commands outside a module",
        "async is not supported",
        "a module that does not use Ansible's Python library is not supported",
        "a terminal that ssh's arguments ask for is not supported",
        "the connection 'own' is not supported",
    ]
