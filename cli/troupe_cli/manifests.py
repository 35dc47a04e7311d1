"""Builds Jobs: from ansible-playbook's flags, from a manifest, or from an earlier Job."""

import os
import re
import secrets
from pathlib import Path
from typing import Any

import yaml

from troupe_cli import extra_vars, local_files
from troupe_cli.errors import CommandError
from troupe_core import API_VERSION, PLAYBOOK_FILE_ANNOTATION, PROJECT_PREFIX
from troupe_core.values.wording import prefix_for

Body = dict[str, Any]
FLAG_VARIABLES = {
    "user": "ANSIBLE_REMOTE_USER",
    "connection": "ANSIBLE_TRANSPORT",
    "become": "ANSIBLE_BECOME",
    "become_user": "ANSIBLE_BECOME_USER",
    "become_method": "ANSIBLE_BECOME_METHOD",
}


class ManifestLoader(yaml.SafeLoader):
    """As for kubectl, a date is text."""


ManifestLoader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def _given(fields: Body) -> Body:
    return {name: value for name, value in fields.items() if value}


def _ref(name: str | None) -> Body | None:
    return {"name": name} if name else None


def _host_list(argument: str) -> str | None:
    is_list = "," in argument and not os.path.exists(argument)
    if is_list and not argument.strip(" ,"):
        raise CommandError(f"-i '{argument}' lists no host")
    return "".join(f"{host.strip()}\n" for host in argument.split(",") if host.strip()) if is_list else None


def _sent_alone(playbook: Path, inventories: list[Path], lists: str) -> Body:
    text = local_files.read_text(playbook)
    if re.search(r"(?m)^kind: *Job\b", text):
        raise CommandError(f"{playbook} is a manifest; use: troupe run -f {playbook}")
    missing = local_files.unsent(playbook, text, inventories)
    missing += [path for path in inventories if path.is_dir() or len(inventories) + bool(lists) > 1]
    inventory = lists or "".join(local_files.read_text(path) for path in inventories if path not in missing)
    missing += inventories if re.match(r"#!|(.*\n)*?plugin:", inventory[:4096]) else []
    if missing:
        names = ", ".join(map(str, missing[:5])) + (" and more" if len(missing) > 5 else "")
        raise CommandError(
            f"{playbook} needs {names}, which would not be sent: add --project . to send the folder, or use --git"
        )
    if inventories and not inventory.strip():
        raise CommandError(f"the inventory {inventories[0]} is empty")
    return {"playbook": {"inline": text}, "inventory": _given({"inline": inventory})}


def _within(project: Path, directory: str | None, name: str) -> str:
    """The name may start here, or at the folder that Ansible will run in."""
    start = project / (directory or "")
    path = Path(name) if os.path.exists(name) and not (directory and (start / name).exists()) else start / name
    if not path.exists() or not path.resolve().is_relative_to(project.resolve()):
        raise CommandError(f"{name} is not in the project {project}")
    return os.path.relpath(path.resolve(), start.resolve())


def _playbook(paths: list[str]) -> Body:
    return {"path": paths[0]} if len(paths) == 1 else {"paths": paths}


def from_flags(playbooks: tuple[str, ...], flags: Body) -> list[Body]:
    """The Job, and after it the ConfigMap that it needs, if any."""
    paths = [one for one in flags["inventory"] if _host_list(one) is None]
    lists = "".join(_host_list(one) or "" for one in flags["inventory"])
    directory, content = flags["directory"], None
    if flags["git"]:
        git = _given({"url": flags["git"], "ref": flags["ref"], "secretRef": _ref(flags["git_secret"])})
        spec = {
            "source": _given({"git": git, "directory": directory}),
            "playbook": _playbook([*playbooks]),
            "inventory": _given({"paths": paths, "inline": lists}),
        }
    elif project := flags["project"]:
        if directory and not (project / directory).is_dir():
            raise CommandError(f"the project {project} has no directory '{directory}'")
        spec = {
            "playbook": _playbook([_within(project, directory, playbook) for playbook in playbooks]),
            "inventory": _given({"paths": [_within(project, directory, path) for path in paths], "inline": lists}),
        }
        content = local_files.config_map_of(project)
    else:
        spec, *others = (_sent_alone(Path(one), [Path(path) for path in paths], lists) for one in playbooks)
        if others:
            names = (f"{number}-{prefix_for(Path(one).stem)[:-1]}.yml" for number, one in enumerate(playbooks, 1))
            files = {name: one["playbook"]["inline"] for name, one in zip(names, (spec, *others), strict=True)}
            spec, content = spec | {"playbook": _playbook([*files])}, {"data": files}

    companions = []
    if content is not None:
        name = PROJECT_PREFIX + secrets.token_hex(4)
        spec["source"] = _given({"configMapRef": {"name": name}, "directory": directory})
        companions.append({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, **content})
    metadata: Body = {"generateName": prefix_for(Path(playbooks[0]).stem)}
    if not flags["git"]:  # Drift is kept for each playbook, and many projects have a site.yml.
        absolute = (Path(one).absolute() for one in playbooks)
        metadata["annotations"] = {
            PLAYBOOK_FILE_ANNOTATION: ", ".join(f"{one.resolve().parent.name}/{one.name}" for one in absolute)
        }
    job = {"apiVersion": API_VERSION, "kind": "Job", "metadata": metadata}
    return [with_flags(job | {"spec": _given(spec)}, flags), *companions]


def _variable(argument: str) -> Body:
    name, is_given, value = argument.partition("=")
    if not is_given:
        raise CommandError(f"--env {argument}: write NAME=VALUE, or use --env-secret for a secret")
    return {"name": name, "value": value}


def _limit(flags: Body) -> str | None:
    limit: str | None = flags["limit"]
    if limit and limit.startswith("@") and not flags["git"]:
        limit = ",".join(local_files.read_text(Path(limit[1:])).split()) + ","
    if limit is not None and not limit.strip(" ,:"):
        raise CommandError("--limit is empty, which Ansible would take for all hosts")
    return limit


def with_flags(job: Body, flags: Body) -> Body:
    """Variables, environment, credentials and locks are added to the Job's. Other flags replace its fields."""
    spec = job["spec"]
    namespace, _, runner = (flags["runner"] or "").rpartition("/")
    credentials = {
        "sshSecretRef": _ref(flags["ssh_secret"]),
        "becomeSecretRef": _ref(flags["become_secret"]),
        "vaultSecretRefs": [_ref(name) for name in flags["vault_secret"]],
    }
    added = {
        "varsFrom": [{"secretRef": _ref(name)} for name in flags["vars_secret"]],
        "envFrom": [{"secretRef": _ref(name)} for name in flags["env_secret"]],
        "filesFrom": [{"secretRef": _ref(name)} for name in flags["files_secret"]],
        "env": [
            *map(_variable, flags["env"]),
            *({"name": name, "value": str(flags[flag])} for flag, name in FLAG_VARIABLES.items() if flags[flag]),
        ],
        "locks": list(flags["lock"]),
    }
    options = {
        "runnerRef": _given({"name": runner, "namespace": namespace}),
        "templateVars": flags["template_vars"],
        "credentials": spec.get("credentials", {}) | _given(credentials),
        "limit": _limit(flags),
        "factCache": flags["fact_cache"],
        "startAtTask": flags["start_at_task"],
        "tags": list(flags["tags"]),
        "skipTags": list(flags["skip_tags"]),
        "verbosity": min(flags["verbose"], 6),
        "timeoutSeconds": flags["job_timeout"],
        "ttlSecondsAfterFinished": flags["ttl"],
        **{name: spec.get(name, []) + items for name, items in added.items()},
        **{name: flags[name] for name in ("check", "diff", "forks", "accelerate", "priority")},
    }
    variables = extra_vars.merged_into(spec, flags["extra_vars"])
    spec = {name: value for name, value in spec.items() if name not in variables} | _given(variables | options)
    metadata = {name: value for name, value in job["metadata"].items() if name != "generateName" or not flags["name"]}
    return job | {"metadata": metadata | _given({"name": flags["name"]}), "spec": spec}


def from_manifest(text: str, name: str) -> Body:
    documents = local_files.parse_yaml(text, name, ManifestLoader)
    job = documents[0] if len(documents) == 1 and isinstance(documents[0], dict) else {}
    has_parts = all(isinstance(job.get(part), dict) for part in ("metadata", "spec"))
    if (job.get("apiVersion"), job.get("kind")) != (API_VERSION, "Job") or not has_parts:
        raise CommandError(f"{name} must hold exactly one Job of {API_VERSION}; apply anything else with kubectl")
    return job
