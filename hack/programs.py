"""Runs the operator, an RTE or the console as a local process, for the demo and the tests."""

from pathlib import Path
from typing import Any, Self

from hack import tools
from hack.processes import Process, fetch, free_port


class Program(Process):
    def __init__(self, folder: Path, name: str, settings: dict[str, Any], **options: Any) -> None:
        self.port = int(settings.get("PORT") or free_port())
        self.url = f"http://127.0.0.1:{self.port}"
        given = {"PORT": self.port, "LISTEN_HOST": "127.0.0.1"} | settings
        command = options.pop("command", None) or [tools.program(f"troupe-{name}")]
        env = {key: str(value) for key, value in given.items()}
        super().__init__(folder / f"{name}-{self.port}.log", command, env, **options)

    def ready(self) -> Self:
        self.await_that(lambda: fetch(f"{self.url}/ready")[0] == 200, f"{self.log.stem} to be ready")
        return self

    def restart(self) -> Self:
        self.stop()
        self.start()
        return self.ready()

    def metrics(self) -> dict[str, float]:
        lines = (line for line in fetch(f"{self.url}/metrics")[1].splitlines() if not line.startswith("#"))
        return {name: float(value) for name, _, value in (line.rpartition(" ") for line in lines)}
