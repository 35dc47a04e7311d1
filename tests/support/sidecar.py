"""Runs the engine as the container of an execution environment does, from copied files and apart from the RTE."""

import contextlib
import itertools
import shutil
import signal
from pathlib import Path

import psutil

from hack.processes import Process
from troupe_rte.install_engine import install

# An image has these programs, and lacks git, ssh-keygen and sshpass.
PROGRAMS = "sh", "cat", "chmod", "env", "id", "ls", "mkdir", "rm", "sleep", "touch", "ssh", "sftp", "scp"


class Sidecar(Process):
    """`folder` gets the copied engine, the image's programs and the folder `shared`, which is for RTE_ENGINE_DIR."""

    def __init__(self, folder, python, *arguments, **image_env):
        """`python` is what the first line of the image's ansible-playbook names. With None, there is no such script."""
        self.files, self.shared, programs = folder / "troupe", folder / "socket", folder / "bin"
        install(self.files, folder / "unused")
        for made in (self.shared, programs):
            made.mkdir()
        for name in PROGRAMS:
            (programs / name).symlink_to(shutil.which(name))
        if python:
            (programs / "ansible-playbook").write_text(f"#!{python}\n")
            (programs / "ansible-playbook").chmod(0o755)
        env = [f"{name}={value}" for name, value in ({"PATH": programs} | image_env).items()]
        start = "/bin/sh", self.files / "start", self.shared, *arguments
        super().__init__(Path(folder, "engine.log"), ["env", "-i", *env, *start])

    def stop(self, number=signal.SIGKILL):
        """Kills every process at once, as the end of a container does."""
        if self.alive:
            family = [psutil.Process(self.pid), *psutil.Process(self.pid).children(recursive=True)]
            for sent, process in itertools.product((signal.SIGSTOP, signal.SIGKILL), family):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(sent)
        return self.popen.wait(60)
