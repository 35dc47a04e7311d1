"""What can be done to each part. A fault is a context: on leaving it, the part is back."""

import contextlib
import signal

import psutil

from hack.processes import until


@contextlib.contextmanager
def kill(process, number=signal.SIGKILL):
    process.stop(number)
    yield
    process.start()


@contextlib.contextmanager
def drain(process):
    process.send(signal.SIGTERM)
    yield
    until(lambda: not process.alive, f"{process.log.stem} to drain", 120)
    process.start()


@contextlib.contextmanager
def freeze(process, with_children=False):
    frozen = [root := psutil.Process(process.pid)]
    root.suspend()
    frozen += root.children() if with_children else []
    try:
        for one in frozen:
            with contextlib.suppress(psutil.NoSuchProcess):
                one.suspend()
        yield
    finally:
        for one in frozen:
            with contextlib.suppress(psutil.NoSuchProcess):
                one.resume()


@contextlib.contextmanager
def cut(*proxies):
    for proxy in proxies:
        proxy.close()
    yield
    for proxy in proxies:
        proxy.listen()


@contextlib.contextmanager
def restart_api_server(plane):
    with kill(plane.server):
        yield
    plane.await_ready()


def catalogue(servers, programs, api_proxy):
    """Each fault's name, weight and context. `programs` maps a name to the process and the proxies that it depends on."""
    postgres = servers.postgres.server
    faults = [
        ("kill PostgreSQL", 3, lambda: kill(postgres, signal.SIGQUIT)),
        ("stop PostgreSQL", 2, lambda: kill(postgres, signal.SIGINT)),
        ("freeze PostgreSQL", 3, lambda: freeze(postgres, with_children=True)),
        ("kill the API server", 1, lambda: restart_api_server(servers.plane)),
        ("freeze the API server", 2, lambda: freeze(servers.plane.server)),
        ("cut off the API server", 2, lambda: cut(api_proxy)),
    ]
    for name, (process, proxies) in programs.items():
        faults += [
            (f"{verb.__name__} {name}", 2, lambda verb=verb, process=process: verb(process))
            for verb in (kill, drain, freeze)
        ]
        faults.append((f"cut off {name}", 2, lambda proxies=proxies: cut(*proxies)))
    return faults
