"""SSH, become, vault, and Secrets as variables, environment and files."""

import subprocess

import psutil
import pytest

from hack import tools
from hack.processes import until
from tests.support.plays import Gate, playbook, processes_naming, say, shell
from tests.support.remotes import BECOME_PASSWORD, LOGIN_PASSWORD, write_files
from troupe_core import USE_LABEL


@pytest.fixture
def connect(pool, sshd, request):
    """Runs tasks on the sshd with a Secret made of a good login and these changes."""
    made = []

    def run(*tasks, extra="", spec=None, **changes):
        made.append(name := f"login-{abs(hash(request.node.name))}-{len(made)}")
        credentials = {"sshSecretRef": pool.secret(name, sshd.login(**changes))} | (spec or {}).get("credentials", {})
        return pool.run(
            *tasks or [shell("true")],
            **{"inventory": sshd.inventory(extra)} | (spec or {}) | {"credentials": credentials},
        )

    return run


def test_a_key_works_however_it_was_saved(connect, sshd):
    saved = (sshd.key.strip(), "\ufeff" + sshd.key.replace("\n", "\r\n") + "\r\n")
    for key in saved:
        status, log = connect(
            **{"ssh-privatekey": key, "known_hosts": "\ufeff" + sshd.known_hosts.replace("\n", "\r\n")}
        )
        assert status["phase"] == "Succeeded", log
    status, log = connect(
        {"copy": {"content": "x", "dest": "/dev/null", "force": False}},
        {"ping": {}},
        **{"ssh-privatekey": sshd.locked_key, "passphrase": "open sesame\r\n"},
    )
    assert status["phase"] == "Succeeded" and "transfer mechanism failed" not in log, log


@pytest.mark.parametrize(
    ("key", "passphrase", "words"),
    [
        ("key", None, "is not a whole private key"),
        ("locked_key", None, "is locked"),
        ("locked_key", "wrong one", "does not open"),
    ],
)
def test_a_bad_key_fails_naming_the_secret_and_not_its_content(connect, sshd, key, passphrase, words):
    text = getattr(sshd, key)
    status, log = connect(**{"ssh-privatekey": text[:200] if key == "key" else text, "passphrase": passphrase})
    assert (
        status["reason"] == "InvalidCredentials"
        and words in status["message"]
        and "the Secret 'login-" in status["message"]
    )
    assert text.splitlines()[1] not in status["message"] + log


def test_host_keys_are_checked_unless_the_job_says_otherwise(connect):
    status, _ = connect(known_hosts=None)
    assert status["reason"] == "HostUnreachable" and "Host key verification failed" in status["message"]
    assert (
        connect(known_hosts=None, spec={"env": [{"name": "ANSIBLE_HOST_KEY_CHECKING", "value": "False"}]})[0]["phase"]
        == "Succeeded"
    )
    assert connect(known_hosts=None)[0]["reason"] == "HostUnreachable"  # The last Job's trust went with it.


def test_one_job_cannot_use_anothers_login(pool, connect, sshd, tmp_path):
    gate = Gate(tmp_path)
    shared = f"ansible_ssh_extra_args='-o ControlPath={tmp_path}/shared' ansible_control_path={tmp_path}/shared"
    credentials = {"sshSecretRef": pool.secret("first", sshd.login())}
    first = pool.job(
        shell("true"),
        gate.task | {"delegate_to": "localhost"},
        inventory=sshd.inventory(shared),
        credentials=credentials,
    )
    gate.reached()
    assert processes_naming(f"{pool.state}/{pool.rte.port}/w/"), "the first Job's master connection is open"
    status, _ = connect(extra=shared, **{"ssh-privatekey": sshd.stranger_key})
    assert status["reason"] == "HostUnreachable" and "Permission denied" in status["message"]
    gate.open()
    pool.succeeded(first)
    assert not processes_naming(f"{pool.state}/{pool.rte.port}/w/") and not pool.workspaces()


def test_the_key_and_host_keys_reach_a_jump_host(pool, connect, sshd):
    jump = f"{sshd.user}@localhost"
    write_files(pool.playbooks, {"jump/ssh.cfg": f"Host 127.0.0.1\n  ProxyJump {jump}:{sshd.port}\n"})
    for arguments in (f"-J {jump}:{sshd.port}", f'-o ProxyCommand="ssh -W %h:%p -p {sshd.port} {jump}"', "-F ssh.cfg"):
        logins = sshd.output().count("Accepted publickey")
        status, log = connect(
            extra=f"ansible_ssh_common_args='{arguments}'", spec={"source": {"local": {"path": "jump"}}}
        )
        assert status["phase"] == "Succeeded", log
        assert sshd.output().count("Accepted publickey") == logins + 2


def test_passwords_for_login_and_become(pool, connect, sshd):
    if not sshd.has_accounts:
        pytest.skip("only root can give the sshd accounts with passwords")
    become = {"credentials": {"becomeSecretRef": pool.secret("become", {"password": f"\ufeff{BECOME_PASSWORD}\r\n"})}}
    whoami = shell("id -un", become=True, become_method="su", become_user="app", register="who")
    status, log = connect(
        whoami,
        say("I am {{ who.stdout | trim }}"),
        spec=become,
        **{"ssh-privatekey": None, "password": LOGIN_PASSWORD + "\n"},
    )
    assert status["phase"] == "Succeeded" and "I am app" in log, log
    status, _ = connect(**{"ssh-privatekey": None, "password": "not-the-password"})
    assert status["reason"] == "HostUnreachable" and "not-the-password" not in status["message"]


def test_several_vault_passwords_and_a_wrong_one(pool, tmp_path):
    folder = pool.playbooks / "vaulted"
    for name in ("dev", "prod"):
        write_files(folder, {f"{name}.yml": f"{name}: opened-{name}"})
        (tmp_path / name).write_text(f"{name}-vault-password")
        encrypt = [
            tools.program("ansible-vault"),
            "encrypt",
            f"--vault-id={name}@{tmp_path / name}",
            folder / f"{name}.yml",
        ]
        subprocess.run(encrypt, check=True, stdin=subprocess.DEVNULL, capture_output=True)
    references = [pool.secret(name, {"password": f"{name}-vault-password\r\n"}) for name in ("dev", "prod")]
    spec = {
        "source": {"local": {"path": "vaulted"}},
        "playbook": playbook(say("{{ dev[2:] }} {{ prod[2:] }}"), vars_files=["dev.yml", "prod.yml"]),
    }
    assert "ened-dev ened-prod" in pool.output(**spec, credentials={"vaultSecretRefs": references})
    status, _ = pool.run(**spec, credentials={"vaultSecretRefs": references[:1]})
    assert status["reason"] == "VaultError" and "Decryption failed" in status["message"]


def test_variables_environment_and_files(pool):
    settings = pool.config_map("settings", {"jinja": "{{ 6 * 7 }}", "loser": "map", "SHARED": "from the map"})
    blob = pool.secret("blob", {"data.bin": b"\xff\x00\xfe"})
    spec = {
        "varsFrom": [{"configMapRef": settings}],
        "envFrom": [{"configMapRef": settings}],
        "filesFrom": [{"secretRef": blob}],
    }
    spec |= {
        "vars": {"loser": "{{ 'vars' }}"},
        "templateVars": True,
        "env": [{"name": "BLOB", "value": "$(TROUPE_FILES)/blob/data.bin"}],
    }
    log = pool.output(
        shell('od -An -tx1 "$BLOB"', register="bytes"),
        say("{{ jinja }}|{{ loser }}|{{ lookup('env', 'SHARED') }}|{{ bytes.stdout | trim }}"),
        **spec,
    )
    assert "{{ 6 * 7 }}|vars|from the map|ff 00 fe" in log
    assert "is not UTF-8 text" in pool.run(varsFrom=[{"secretRef": blob}])[0]["message"]


def test_a_secrets_value_shows_nowhere(pool, tmp_path):
    marker, gate = 'marker-"5z1q-secret', Gate(tmp_path)
    reference = pool.secret("marked", {"marker": marker, "short": "ok", "username": "deploy-user"})
    spec = {name: [{"secretRef": reference}] for name in ("varsFrom", "envFrom", "filesFrom")}
    stats = {"set_stats": {"data": {"kept": ["{{ marker }}"]}}}
    tasks = (
        say("{{ marker }} {{ marker | b64encode }} {{ username }}", name="Show {{ marker }}"),
        stats,
        gate.task,
        {"fail": {"msg": "{{ marker }}"}},
    )
    name = pool.job(
        *tasks, verbosity=3, credentials={"becomeSecretRef": pool.secret("also", {"password": marker})}, **spec
    )
    gate.reached()

    def ledger():
        return str(
            pool.sql(
                "SELECT j::text, encode(sealed, 'escape') FROM job j UNION ALL SELECT e::text, '' FROM event e UNION ALL SELECT r::text, '' FROM run r"
            )
        )

    arguments = [" ".join(process.info["cmdline"] or []) for process in psutil.process_iter(["cmdline"])]
    places = [str(arguments), ledger()]
    gate.open()
    status, log = pool.ended(name), pool.log(name)
    until(lambda: pool.event_reasons(name), "the Event")
    places += [str(status), log, ledger(), str(pool.list("events")), pool.operator.output(), pool.rte.output()]
    assert [place for place in places if "5z1q" in place] == []
    assert (
        "******** ******** deploy-user" in log
        and "ok: [localhost]" in log
        and status["outputs"] == {"kept": ["********"]}
    )
    assert pool.sql("SELECT count(*) FROM job WHERE sealed IS NOT NULL") == [(0,)]


def test_a_missing_or_unlabelled_secret_holds_the_job_until_it_is_mended(pool):
    name = pool.job(varsFrom=[{"secretRef": {"name": "late"}}])
    assert "create secret generic late" in pool.wait(name, phase="Pending", reason="SecretMissing")["message"]
    pool.secret("late", {"key": "value"}, use="runner")
    command = pool.wait(name, phase="Pending", reason="SecretNotLabelled")["message"].partition(": ")[2]
    assert command.endswith(f"{USE_LABEL}=job")
    subprocess.run(command.split(), env=pool.user_env, check=True, capture_output=True)
    pool.succeeded(name)


@pytest.mark.endurance
def test_inputs_up_to_the_limit_work_and_more_are_refused(pool):
    files = [
        {"secretRef": pool.secret(f"large-{number}", {"data": bytes([65 + number]) * 2**20})} for number in range(5)
    ]
    assert "4194304" in pool.output(
        shell("cat $TROUPE_FILES/*/data | wc -c", register="size"), say("{{ size.stdout }}"), filesFrom=files[:4]
    )
    assert pool.run(filesFrom=files)[0]["reason"] == "InputTooLarge"


def test_vars_are_nested_up_to_the_limit_and_deeper_ones_are_refused(pool):
    def nested(levels):
        return {"a": nested(levels - 1)} if levels else "innermost"

    assert "innermost" in pool.output(say("{{ a | to_json }}"), vars=nested(100))
    for levels in (101, 300):
        status = pool.wait(pool.job(vars=nested(levels)), phase="Failed")
        assert (status["reason"], status["message"]) == ("InvalidSpec", "spec.vars is nested more than 100 levels deep")


def test_a_warning_does_not_quote_the_variables_around_its_cause(pool):
    reference = pool.secret("warned-of", {"api_token": "eyJ" + "5z1q" * 60, "port": "5432"})
    log = pool.output(varsFrom=[{"secretRef": reference}])
    assert "reserved name 'port'" in log and "5z1q" not in log
