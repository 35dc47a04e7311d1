"""What the RTE (the program that runs Ansible) uses of its own machine: state directory, memory and environment."""

import contextlib
import fcntl
import fnmatch
import os
import pwd
import shutil
import subprocess
import time
from pathlib import Path

from troupe_core.runtime.errors import SettingError
from troupe_engine.protocol import SandboxRules
from troupe_rte.install_engine import CACHE, WORKSPACES
from troupe_rte.settings import RteSettings

LOCK_WAIT_SECONDS = 10


class Machine:
    """The machine or pod that this RTE runs on, as opposed to the hosts that Ansible manages.

    Creating it locks the RTE's part of the state directory and empties it. Only the spool is kept, because it holds
    output that has not reached the database yet.
    """

    def __init__(self, settings: RteSettings) -> None:
        self.settings = settings
        self.env = _playbook_env(settings)
        # ssh refuses to run under a uid that has no entry in /etc/passwd, which is usual in a pod. In that case
        # nss_wrapper is preloaded, and each workspace supplies a passwd file with such an entry.
        account = next((entry.pw_name for entry in pwd.getpwall() if entry.pw_uid == os.getuid()), None)
        library = None if account else next(Path("/usr/lib").glob("*/libnss_wrapper.so"), None)
        self.user, self.uses_nss_wrapper = account or "troupe", library is not None
        self.env |= {"LD_PRELOAD": str(library)} if library else {}
        own = settings.rte_state_dir / str(settings.port)
        self.workspaces, self.cache, self.engine_home = own / WORKSPACES, own / CACHE, own / "engine"
        self.spool = own / "spool-v1"
        try:
            own.mkdir(mode=0o700, parents=True, exist_ok=True)
            # The default directory has a predictable name under /var/tmp, so another user could have created it first.
            if any(folder.lstat().st_uid not in (0, os.getuid()) for folder in (own, own.parent)):
                raise SettingError(f"RTE_STATE_DIR: {own} belongs to another user")
            self.lock = _lock(own / "lock")
            for folder in (self.workspaces, self.cache, self.engine_home):
                # The engine's container has these folders mounted, and would not see new ones of the same name.
                for path in [*folder.glob("*")] if settings.rte_engine_dir else [folder]:
                    remove_tree(path)
                folder.mkdir(exist_ok=True)
            self.spool.mkdir(exist_ok=True)
        except OSError as error:
            raise SettingError(f"RTE_STATE_DIR: cannot use {own}: {error.strerror}") from None

    @property
    def free_disk(self) -> int:
        free = shutil.disk_usage(self.workspaces).free
        return min(free, self.settings.rte_disk or free)

    def confinement(self, own: list[Path], shared: list[Path]) -> SandboxRules:
        """Returns the sandbox rules for a process that may write to the folders `own` and read the folders `shared`.

        The rest of the state directory, the engine's socket folder and the RTE's TLS key are hidden from that process.
        """
        settings = self.settings
        # A mounted Secret's files are symlinks into a sibling folder that is replaced when the Secret changes, so hide
        # the whole mount.
        keys = [settings.tls_key_file.absolute()] if settings.tls_key_file else []
        hidden = [settings.rte_state_dir, *(key.parent if key.is_symlink() else key for key in keys)]
        hidden += [settings.rte_engine_dir] if settings.rte_engine_dir else []
        return SandboxRules(
            hidden=[str(path.resolve()) for path in hidden],
            read_only=[str(settings.ansible_path.resolve())] if settings.ansible_path else [],
            own=[str(path) for path in own],
            shared=[str(path) for path in shared],
        )


def _lock(path: Path) -> int:
    """Locks the file for the life of this process, and returns its descriptor."""
    descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
    deadline = time.monotonic() + LOCK_WAIT_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return descriptor
        time.sleep(0.05)  # An RTE that has just died holds the lock until its playbooks have been killed.
    raise SettingError(f"PORT, RTE_STATE_DIR: another RTE is using {path.parent}")


def _playbook_env(settings: RteSettings) -> dict[str, str]:
    """Returns the environment that playbooks start from: the allowed variables, and never the RTE's own settings."""
    own = {name.upper() for name in RteSettings.model_fields} | {"PGPASSWORD"}
    passed = settings.rte_pass_env + settings.rte_pass_also
    env = {
        name: value
        for name, value in os.environ.items()
        if name.upper() not in own and any(fnmatch.fnmatchcase(name, wanted) for wanted in passed)
    }
    # A playbook that calls `ansible` must find this installation first. Ansible also requires a UTF-8 locale.
    path = os.pathsep.join((os.path.dirname(settings.ansible_python), env.get("PATH", os.defpath)))
    utf8 = any("utf" in env.get(name, "").lower() for name in ("LC_ALL", "LANG"))
    return env | {"PATH": path} | ({} if utf8 else {"LC_ALL": "C.UTF-8"})


def remove_tree(root: Path) -> None:
    """Removes a folder, even if a playbook has made parts of it read-only or nested it too deeply for Python."""
    with contextlib.suppress(RecursionError):
        shutil.rmtree(root, ignore_errors=True)
    if root.is_symlink():
        root.unlink()
    elif root.exists():
        # Without Landlock, playbooks can read these programs' environment, so it must not have the RTE's settings.
        env = {"PATH": os.pathsep.join(os.get_exec_path())}
        subprocess.run(["chmod", "-R", "u+rwx", "--", root], env=env, capture_output=True, check=False)
        subprocess.run(["rm", "-rf", "--", root], env=env, capture_output=True, check=True)
