"""Measures what the git and Galaxy caches save, for a project of 1,000 files that requires a role and a collection."""

import secrets

import yaml

from tests.bench.report import Result, in_turns
from tests.bench.start import PLAYBOOK, SHIPPED_POLL, troupe_first_task
from tests.support.remotes import GitServer
from tests.support.stack import Stack

GALAXY = {"namespace": "team", "name": "tools", "version": "1.0.0", "readme": "README.md", "authors": ["Tests"]}


def publish(git):
    """Commit the role, the collection and the project, and return the project's commit."""
    role = git.commit("role", {"tasks/main.yml": "[]", "meta/main.yml": "dependencies: []"})
    collection = git.commit("collection", {"galaxy.yml": yaml.dump(GALAXY), "README.md": ""})
    requirements = {
        "roles": [{"src": f"git+{git.url}/role", "name": "fetched", "version": role}],
        "collections": [{"name": f"{git.url}/collection", "type": "git", "version": collection}],
    }
    files = {f"roles/{number // 10}/files/{number}": secrets.token_hex(1024) for number in range(1000)}
    return git.commit("project", files | {"site.yml": PLAYBOOK["inline"], "requirements.yml": yaml.dump(requirements)})


def measure(servers):
    with Stack.open(servers) as stack:
        commit = publish(git := GitServer(stack))
        source = {"url": f"{git.url}/project", "secretRef": stack.secret("git", git.login)}
        stack.start(operator=SHIPPED_POLL)

        def first_task(ref, **spec):
            return troupe_first_task(
                stack, source={"git": source | {"ref": ref}}, playbook={"path": "site.yml"}, **spec
            )

        def with_empty_caches():
            # The proxy settings are part of the caches' keys, so a new value misses both caches.
            return first_task("main", env=[{"name": "NO_PROXY", "value": f"{secrets.token_hex(4)}.invalid"}])

        branch, pinned, missed = in_turns(9, lambda: first_task("main"), lambda: first_task(commit), with_empty_caches)
    yield Result("Create to first task, cached branch and requirements", "s", branch, missed, "with empty caches")
    yield Result("The same, naming a commit", "s", pinned, missed, "with empty caches")
