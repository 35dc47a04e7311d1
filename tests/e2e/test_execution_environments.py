"""Tests pools that run an image with nothing of Troupe in it: a build of `execution-environment`, with ansible-core 2.16.

test_guides.py has the drain of such a pool during an upgrade, and test_teams.py an outbound one that scales from zero.
"""

import base64
import hashlib
import json
import os

from hack.processes import until
from tests.support.launching import Team
from tests.support.plays import playbook, say, shell
from tests.support.release import FILL_MEMORY, generated_secrets, output
from tests.support.vault import vault_variable

RHEL8, INBOUND = {"runnerRef": {"name": "rhel8"}}, {"runnerRef": {"name": "inbound-ee"}}
RHEL8_PODS = "troupe.run/runner=rhel8"


def check(*conditions):
    return {"assert": {"that": list(conditions)}}


def only_pod(release):
    (pod,) = release.pods(RHEL8_PODS)
    return pod


def run_in(release, container, script, **options):
    command = ("exec", "-i", only_pod(release)["metadata"]["name"], "-c", container, "--", "sh", "-c", script)
    return output("kubectl", "-n", release.namespace, *command, **{"input": ""} | options)


def ready_condition(status):
    return next(condition for condition in status["conditions"] if condition["type"] == "Ready")


def restarts(release):
    status = only_pod(release)["status"]
    return {one["name"]: one["restartCount"] for one in status["containerStatuses"] + status["initContainerStatuses"]}


def test_a_playbook_has_the_images_contents_and_the_pools_settings_but_no_secret_of_the_rte(release):
    look = shell(
        "! command -v git && ! ls /usr/lib/*/libnss_wrapper.so && ! touch /runner/new && id -u", register="uid"
    )
    contents = check(
        "uid.stdout | trim == '1000'",
        "'<site/>' | team.xml.root_tag == 'site'",
        "lookup('env', 'IMAGE_NOTE') == 'from the image'",
        "lookup('env', 'POOL_NOTE') == 'from the pool'",
        "lookup('file', '/pool/name') is match('troupe-rte-rhel8-')",
        "lookup('pipe', 'env') is not search('RTE_TOKEN|DATABASE_URL|PGPASSWORD|ENCRYPTION_SECRET')",
    )
    # The pool's limit is 2Gi, and that of the container `rte` is far less.
    fitting, too_large = release.job(look, contents, memory="2Gi", **RHEL8), release.job(memory="3Gi", **RHEL8)
    release.follow("guides/execution-environment", sections=["Run a Job on it"])
    assert release.succeeded(fitting)["ansible"].startswith("2.16.")
    assert release.wait(too_large, reason="TooLarge")["message"].endswith("has 2Gi")

    # No Landlock confines this process, so it can read whatever a playbook could on a kernel without Landlock.
    encoded = [*generated_secrets(release)["troupe-keys"].values()]
    encoded += release.get("troupe-rte-rhel8", "secrets")["data"].values()
    wanted = "\n".join(["postgresql://", "from the pool", *(base64.b64decode(value).decode() for value in encoded)])
    places = "/proc/[0-9]*/environ /proc/[0-9]*/cmdline /state /tmp /troupe-socket /etc/passwd"
    found = run_in(release, "engine", f"grep -rahoFs -f - {places}; ! ls /var/run/secrets /tls", input=wanted)
    assert set(found.splitlines()) == {"from the pool"}


def test_logins_become_vault_masking_git_and_galaxy_work(release):
    host, galaxy, git = release.managed_host, release.galaxy, release.git
    release.job(name="wake-the-pool", **INBOUND)
    git.commit({"tasks/main.yml": "- debug: {msg: role from git}", "meta/main.yml": "dependencies: []"}, "role")
    from_git = {"name": "cloned", "src": git.url("role"), "scm": "git"}
    tasks = [
        {"command": "id -un", "register": "login"},
        {"command": "id -un", "register": "became", "become": True},
        check("login.stdout == 'deploy'", "became.stdout == 'root'", "vaulted == 'from the vault'"),
        say("{{ '' | team.tools.origin }} and {{ '<site/>' | team.xml.root_tag }}, with the pin {{ pin }}"),
    ]
    project = {
        "site.yml": playbook(*tasks, roles=["team.greeter", "cloned"])["inline"],
        "group_vars/all.yml": vault_variable("vaulted", "from the vault"),
        "requirements.yml": json.dumps({"roles": ["team.greeter", from_git], "collections": ["team.tools"]}),
        "ansible.cfg": f"[galaxy]\nserver = {galaxy.url}\n[ssh_connection]\npipelining = true\n",
    }
    commit = git.commit(project, "site")
    spec = {
        "source": {"git": {"url": git.url("site")}},
        "playbook": {"path": "site.yml"},
        "inventory": host.inventory("web"),
        "varsFrom": [{"secretRef": release.secret("ee-pin", {"pin": "a-secret-word"})}],
    }
    passwords = {
        "becomeSecretRef": release.secret("ee-sudo", {"password": host.password}),
        "vaultSecretRefs": [release.secret("ee-vault", {"password": "vault-password"})],
    }
    key, password = (release.secret(f"ee-{name}", host.login(with_key=name == "key")) for name in ("key", "password"))
    names = [
        release.job(credentials=passwords | {"sshSecretRef": login}, **spec, **pool)
        for login, pool in ((key, RHEL8), (password, INBOUND))
    ]
    for name in names:
        status, log = release.succeeded(name, seconds=200), release.troupe("logs", name)
        assert (status["revision"], status["ansible"][:5]) == (commit, "2.16.")
        assert "downloaded role" in log and "role from git" in log and "a-secret-word" not in log
        assert "downloaded filter and site, with the pin ********" in log


def test_aborts_slices_retries_previews_and_the_fact_cache_work(release):
    team, witness = Team(release, os.environ), release.witness
    local = 'ansible_connection=local ansible_python_interpreter="{{ ansible_playbook_python }}"'
    spec = RHEL8 | {"inventory": {"inline": "".join(f"{host} {local}\n" for host in "abc")}}
    write = {"copy": {"content": "new\n", "dest": "/tmp/previewed"}}
    launch = team.launcher("desk").launch(template := team.template(write, job=RHEL8, approval={"preview": True}))
    endless = release.job(witness.task("ee-endless"), shell("sleep 611"), **RHEL8)
    sliced = release.job(witness.task("ee-slice-{{ inventory_hostname }}"), slices={"size": 2}, **spec)
    fail_once = shell("test -e /tmp/failed || { touch /tmp/failed; false; }", when="inventory_hostname == 'b'")
    ending = witness.task("ee-retry-{{ inventory_hostname }}")
    retried = release.job(fail_once, ending, retry={"maxRetries": 1, "backoffSeconds": 0}, **spec)
    cached = RHEL8 | {"factCache": "ee"}
    release.succeeded(release.job({"set_fact": {"colour": "blue", "cacheable": True}}, **cached))
    reading = release.job(check("colour == 'blue'"), **cached)

    team.wait_for_approval_request(launch, template)
    team.approver("oncall").decide(launch, template)
    until(lambda: "ee-endless" in witness.words(), "the endless Job to start", pause=0.5)
    release.patch(endless, abort=True)
    assert release.ended(endless)["phase"] == "Aborted"
    assert release.succeeded(sliced)["slices"]["succeeded"] == 2
    assert release.succeeded(retried)["attempts"] == 2
    release.succeeded(reading)
    once_each = [f"ee-{kind}-{host}" for kind in ("retry", "slice") for host in "abc"]
    assert sorted(word for word in witness.words() if word.startswith(("ee-retry", "ee-slice"))) == once_each

    # The real run changes the file too, so the preview has not written it.
    assert team.outcome(launch)["phase"] == "Succeeded"
    changes = {job["spec"].get("check", False): job["status"]["hosts"]["changed"] for job in team.jobs_of(launch)}
    assert changes == {True: 1, False: 1}
    assert run_in(release, "engine", f"cat /tmp/previewed; {list_processes('sleep.61[1]')}") == "new\n"


def list_processes(pattern):
    """Returns a shell command that prints a line for each process whose command line matches."""
    return f"grep -ls '{pattern}' /proc/[0-9]*/cmdline || true"


def start_endless_job(release, word):
    name = release.job(release.witness.task(word), shell("sleep 612"), **RHEL8)
    until(lambda: word in release.witness.words(), "the Job to start", 90, pause=0.5)
    return name


def test_the_engines_death_abandons_its_job_and_the_pool_is_not_ready_until_it_is_back(release):
    name, before = start_endless_job(release, "engine-dies"), restarts(release)
    ready_since = ready_condition(release.replicas(1, "rhel8"))["lastTransitionTime"]
    # Process 1 is the image's dumb-init, which ends when its child does.
    run_in(release, "engine", "kill -KILL $(cat /proc/1/task/1/children)", check=False)
    status = release.ended(name)
    assert (status["phase"], status["reason"]) == ("Abandoned", "ProcessKilled")
    assert release.succeeded(release.job(**RHEL8))["attempts"] == 1
    ready = ready_condition(release.replicas(1, "rhel8"))
    assert ready["status"] == "True" and ready["lastTransitionTime"] > ready_since
    until(lambda: restarts(release) == before | {"engine": before["engine"] + 1}, "only the engine to have restarted")


def test_the_engine_kills_its_playbooks_when_the_rte_dies(release):
    name, before = start_endless_job(release, "rte-dies"), restarts(release)
    run_in(release, "rte", FILL_MEMORY, check=False)
    status = release.ended(name)
    assert (status["phase"], status["reason"]) == ("Abandoned", "ReplicaRestarted")
    following = release.job(**RHEL8)
    assert run_in(release, "engine", list_processes("sleep.61[2]")) == ""
    release.succeeded(following)
    until(lambda: restarts(release) == before | {"rte": before["rte"] + 1}, "only the RTE to have restarted")


def change_engine(release, pool, **fields):
    """Changes a pool's engine container, which takes far less time than a Helm upgrade. Returns the old fields."""
    deployment = release.get(name := f"troupe-rte-{pool}", "deployments")
    install, engine = deployment["spec"]["template"]["spec"]["initContainers"]
    release.patch(name, "deployments", template={"spec": {"initContainers": [install, engine | fields]}})
    return {field: engine[field] for field in fields}


def test_a_wrong_image_is_named_and_its_jobs_run_once_it_is_replaced(release):
    until(lambda: not release.pods("troupe.run/runner=inbound-ee"), "the pool to reach zero", 200, pause=0.5)
    image = change_engine(release, "inbound-ee", image=os.environ["HOST_IMAGE"])
    arguments = only_pod(release)["spec"]["initContainers"][1]["args"]
    python = change_engine(release, "rhel8", args=[*arguments, "/usr/bin/python2"])
    try:
        message = release.wait(name := release.job(**INBOUND), seconds=200, reason="EngineUnavailable")["message"]
        runner = release.wait("inbound-ee", "runners", engineError=bool)
        ready, error = ready_condition(runner), runner["engineError"]
        assert (ready["status"], ready["reason"]) == ("False", "EngineUnavailable")
        assert "no Ansible" in error and "2.15" in error and error in message and error in ready["message"]

        # The rollout of the other pool is stuck, and its old pod still takes the Jobs.
        stuck = release.wait("rhel8", "runners", members=lambda found: any("engineError" in one for one in found))
        assert stuck["readyReplicas"] == 1
        doctor = release.troupe("doctor", check=False)
        assert doctor.returncode == 1 and error in doctor.stdout and "/usr/bin/python2" in doctor.stdout
    finally:
        change_engine(release, "inbound-ee", **image)
        change_engine(release, "rhel8", **python)
    assert release.succeeded(name, seconds=200)["ansible"].startswith("2.16.")
    until(lambda: len(release.pods(RHEL8_PODS)) == 1, "the stuck pod to go", pause=0.5)


def test_a_job_waits_for_the_end_of_a_freeze_and_leaves_a_file_to_download(release, tmp_path):
    labels, forever = {"env": "frozen"}, {"start": "2001-01-01 00:00", "end": "2101-01-01 00:00"}
    release.create("MaintenanceWindow", "freeze", spec={"type": "Deny", "selector": {"matchLabels": labels}} | forever)
    write = shell("head -c 5000000 /dev/urandom | tee {{ troupe_artifacts }}/report.bin | sha256sum", register="sum")
    name = release.job(write, say("{{ sum.stdout }}"), metadata={"labels": labels}, **RHEL8)
    release.wait(name, reason="OutsideWindow")
    release.delete("freeze", "maintenancewindows")
    release.succeeded(name)
    release.troupe("artifacts", name, "--download", tmp_path)
    content = (tmp_path / "report.bin").read_bytes()
    assert len(content) == 5_000_000 and hashlib.sha256(content).hexdigest() in release.troupe("logs", name)
