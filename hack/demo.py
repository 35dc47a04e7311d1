"""Implements `make demo`, which starts a whole local stack and runs a first Job on it, and `make down`."""

import contextlib
import json
import os
import secrets
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import psutil

from hack import console, log_requests, tools
from hack.kubernetes import ROOT, ControlPlane
from hack.postgres import Postgres, create_database
from hack.processes import Process, fetch, free_port, until
from hack.programs import Program
from troupe_rte.prepare.machine import remove_tree

LINK = ROOT / ".stack"
PEOPLE: dict[str, Any] = {
    "launcher@example.com": "troupe-launcher",
    "approver@example.com": "troupe-approver",
    "engineer@example.com": [console.VIEWING, console.EDITING],
}
TEMPLATES = [f"--filename=examples/launches/{name}.yaml" for name in ("help-desk", "approval", "workflow")]
ADVICE = """
The stack is up. To run a Job of your own:

  source .stack/env
  kubectl create -f my-job.yaml      # start from examples/
  troupe logs -f NAME
  troupe run site.yml                # or straight from a playbook

The console is at {console}. Sign in as the launcher, launch `tune`, and approve that as the approver.
It also serves AWX's launch API:

  curl -H "Authorization: Bearer $(troupe token create demo --template tune)" $TROUPE_CONSOLE/api/v2/job_templates/

docs/getting-started/tutorial.md goes on from here. The logs are in .stack/. To stop it: make down"""


def start(folder: Path, started: list[Process]) -> dict[str, str]:
    print("starting etcd, kube-apiserver and PostgreSQL" + (" (Kubernetes under qemu)" if tools.is_emulated() else ""))
    plane = ControlPlane(folder / "kubernetes", started)
    database = create_database(Postgres(folder / "postgres", started).url, "troupe")
    plane.install_crds()
    log_requests.allow(plane.api, "default")

    print("starting the operator, two RTE replicas behind one address, and the console")
    logs, hooks, address, token = free_port(), free_port(), free_port(), secrets.token_hex(16)
    shared = {"DATABASE_URL": database, "ENCRYPTION_SECRET": secrets.token_hex(16)}
    page, provider, inbox = free_port(), free_port(), free_port()
    url = f"http://localhost:{page}"
    ports = {"LOG_PORT": logs, "WEBHOOK_PORT": hooks, "CONSOLE_URL": url}
    # The demo's inbox is on loopback, which Notifiers may not reach by default.
    access = {"KUBECONFIG": plane.api.kubeconfig, "NOTIFY_ALLOWED_NETWORKS": "127.0.0.1"}
    programs = [Program(folder, "operator", shared | ports | access)]
    pool = {"RTE_URL": f"http://localhost:{address}", "RTE_TOKEN": token, "RTE_STATE_DIR": folder / "rte"}
    programs += [Program(folder, "rte", shared | pool | {"ANSIBLE_PATH": ROOT / "examples"}) for _ in range(2)]
    started += programs
    balance = [sys.executable, "-m", "hack.balancer", address, *(rte.port for rte in programs[1:])]
    started.append(Process(folder / "balancer.log", balance, cwd=ROOT))
    settings = console.prepare_console(plane.api, "default", folder, url, f"http://127.0.0.1:{provider}")
    settings |= {"PORT": page, "TROUPE_URL": f"http://127.0.0.1:{logs}", "API_ENABLED": "true"}
    programs.append(Program(folder, "console", settings))
    signing = [sys.executable, "-m", "hack.provider", provider, f"{url}/auth/callback", *PEOPLE]
    started += [programs[-1], Process(folder / "provider.log", signing, cwd=ROOT)]
    started.append(Process(folder / "inbox.log", [sys.executable, "-m", "hack.inbox", inbox], cwd=ROOT))
    for name, role in PEOPLE.items():
        console.bind_role(plane.api, "default", {"kind": "User", "name": name}, role)
    for program in programs:
        program.ready()
    runner = "/apis/troupe.run/v1alpha1/namespaces/default/runners/localhost"
    until(lambda: (plane.api.get(runner) or {}).get("status", {}).get("readyReplicas") == 2, "the Runner")
    return {
        "KUBECONFIG": str(plane.api.kubeconfig),
        "TROUPE_URL": f"http://127.0.0.1:{logs}",
        "TROUPE_HOOKS": f"http://127.0.0.1:{hooks}/hooks",
        "TROUPE_CONSOLE": url,
        "TROUPE_INBOX": f"http://127.0.0.1:{inbox}",
        "TROUPE_METRICS": f"{programs[0].url}/metrics",
    }


def up() -> None:
    tools.ensure("demo")
    down()
    folder = Path(tempfile.mkdtemp(prefix="troupe-", dir="/var/tmp"))
    folder.chmod(0o711)
    LINK.symlink_to(folder)
    started: list[Process] = []
    try:
        env = start(folder, started)
    finally:
        alive = {process.pid: psutil.Process(process.pid).create_time() for process in started if process.alive}
        (folder / "pids").write_text(json.dumps(alive))
    path = shlex.quote(f"{Path(sys.executable).parent}:{tools.BIN}")
    exports = [f"export {name}={shlex.quote(value)}" for name, value in env.items()]
    (folder / "env").write_text("\n".join([*exports, f'export PATH={path}:"$PATH"\n']))

    user_env = os.environ | env | {"PATH": tools.search_path()}
    subprocess.run(["kubectl", "apply", *TEMPLATES], cwd=ROOT, env=user_env, check=True, stdout=subprocess.DEVNULL)
    for command in (
        "kubectl apply -f examples/hello.yaml",
        "troupe logs -f hello",
        "kubectl wait tjob/hello --for=condition=Complete",
        "kubectl get tjobs,runners",
    ):
        print(f"\n$ {command}", flush=True)
        subprocess.run(command.split(), cwd=ROOT, env=user_env, check=True)
    print("\n$ curl $TROUPE_METRICS | grep -e ^troupe_jobs -e ^troupe_database")
    print(
        *(
            line
            for line in fetch(env["TROUPE_METRICS"])[1].splitlines()
            if line.startswith(("troupe_jobs", "troupe_database"))
        ),
        sep="\n",
    )
    print(ADVICE.format(console=env["TROUPE_CONSOLE"]))


def down() -> None:
    if not LINK.is_symlink():
        return
    started = json.loads((LINK / "pids").read_text()) if (LINK / "pids").exists() else {}
    for pid, created in reversed(started.items()):
        with contextlib.suppress(psutil.NoSuchProcess):
            # The start time is compared too, because another process may have been given the same pid.
            if abs((process := psutil.Process(int(pid))).create_time() - created) < 2:
                process.send_signal(signal.SIGQUIT if process.name() == "postgres" else signal.SIGKILL)
                until(lambda process=process: not process.is_running() or process.status() == "zombie", f"{pid} to end")
    remove_tree(LINK.resolve())
    LINK.unlink()


if __name__ == "__main__":
    {"up": up, "down": down}[sys.argv[1]]()
