"""Builds the Job that `troupe run` creates, from playbooks and ansible-playbook's flags or from a manifest.

Throughout, `flags` maps the name of each option of `troupe run` to its value, as click has parsed it.
"""

import os
import re
import secrets
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from troupe_cli import extra_vars, local_files
from troupe_cli.errors import CommandError
from troupe_core import API_VERSION, PLAYBOOK_FILE_ANNOTATION, PROJECT_PREFIX
from troupe_core.values.phrases import generate_name_prefix

Body = dict[str, Any]
# A Job has no field for these flags, so they are passed as Ansible's environment variables.
FLAG_VARIABLES = {
    "user": "ANSIBLE_REMOTE_USER",
    "connection": "ANSIBLE_TRANSPORT",
    "become": "ANSIBLE_BECOME",
    "become_user": "ANSIBLE_BECOME_USER",
    "become_method": "ANSIBLE_BECOME_METHOD",
}


class ManifestLoader(yaml.SafeLoader):
    """Loads a manifest as kubectl does: a date stays a string."""


ManifestLoader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def _drop_empty(fields: Body) -> Body:
    return {name: value for name, value in fields.items() if value}


def _name_ref(name: str | None) -> Body | None:
    return {"name": name} if name else None


def _parse_host_list(argument: str) -> str | None:
    """Return an inline inventory if the `-i` argument is a list such as `a,b`, or None if it is a path."""
    is_list = "," in argument and not os.path.exists(argument)
    if is_list and not argument.strip(" ,"):
        raise CommandError(f"-i '{argument}' lists no host")
    return "".join(f"{host.strip()}\n" for host in argument.split(",") if host.strip()) if is_list else None


def _inline_spec(playbook: Path, inventories: list[Path], inline_hosts: str) -> Body:
    """Return the spec for a playbook that is sent without its folder. Refuse one that needs other local files.

    `inline_hosts` has the hosts that were listed on the command line.
    """
    text = local_files.read_text(playbook)
    if re.search(r"(?m)^kind: *Job\b", text):
        raise CommandError(f"{playbook} is a manifest; use: troupe run -f {playbook}")
    missing = local_files.find_unsent_files(playbook, text, inventories)
    # A Job has one inline inventory, so it cannot take a folder or several inventories.
    missing += [path for path in inventories if path.is_dir() or len(inventories) + bool(inline_hosts) > 1]
    inventory = inline_hosts or "".join(local_files.read_text(path) for path in inventories if path not in missing)
    # An inventory script or a plugin's configuration only works as a file.
    missing += inventories if re.match(r"#!|(.*\n)*?plugin:", inventory[:4096]) else []
    if missing:
        names = ", ".join(map(str, missing[:5])) + (" and more" if len(missing) > 5 else "")
        raise CommandError(
            f"{playbook} needs {names}, which would not be sent: add --project . to send the folder, or use --git"
        )
    if inventories and not inventory.strip():
        raise CommandError(f"the inventory {inventories[0]} is empty")
    return {"playbook": {"inline": text}, "inventory": _drop_empty({"inline": inventory})}


def _project_path(project: Path, directory: str | None, name: str) -> str:
    """Return the path of a project's file relative to `directory`, the folder in which Ansible will run.

    The user may have typed `name` relative to the current folder, or relative to `directory`.
    """
    start = project / (directory or "")
    path = Path(name) if os.path.exists(name) and not (directory and (start / name).exists()) else start / name
    if not path.exists() or not path.resolve().is_relative_to(project.resolve()):
        raise CommandError(f"{name} is not in the project {project}")
    return os.path.relpath(path.resolve(), start.resolve())


def _playbook_field(paths: list[str]) -> Body:
    return {"path": paths[0]} if len(paths) == 1 else {"paths": paths}


def _paths_spec(playbooks: list[str], inventories: list[str], inline_hosts: str) -> Body:
    """Return the spec for playbooks and inventories that are files in the Job's source."""
    inventory = _drop_empty({"paths": inventories, "inline": inline_hosts})
    return {"playbook": _playbook_field(playbooks), "inventory": inventory}


def build_job(playbooks: tuple[str, ...], flags: Body) -> list[Body]:
    """Return the Job for these playbooks, followed by the ConfigMap with its files if it needs one."""
    paths = [one for one in flags["inventory"] if _parse_host_list(one) is None]
    hosts = "".join(_parse_host_list(one) or "" for one in flags["inventory"])
    directory, content = flags["directory"], None
    if flags["git"]:
        git = _drop_empty({"url": flags["git"], "ref": flags["ref"], "secretRef": _name_ref(flags["git_secret"])})
        spec = {"source": _drop_empty({"git": git, "directory": directory}), **_paths_spec([*playbooks], paths, hosts)}
    elif project := flags["project"]:
        if directory and not (project / directory).is_dir():
            raise CommandError(f"the project {project} has no directory '{directory}'")
        locate = partial(_project_path, project, directory)
        spec = _paths_spec([*map(locate, playbooks)], [*map(locate, paths)], hosts)
        content = local_files.read_project(project)
    else:
        spec, *others = (_inline_spec(Path(one), [Path(path) for path in paths], hosts) for one in playbooks)
        # A Job has one inline playbook, so several playbooks go into a ConfigMap.
        if others:
            stems = (generate_name_prefix(Path(one).stem)[:-1] for one in playbooks)
            names = (f"{number}-{stem}.yml" for number, stem in enumerate(stems, 1))
            files = {name: one["playbook"]["inline"] for name, one in zip(names, (spec, *others), strict=True)}
            spec, content = spec | {"playbook": _playbook_field([*files])}, {"data": files}

    config_maps = []
    if content is not None:
        name = PROJECT_PREFIX + secrets.token_hex(4)
        spec["source"] = _drop_empty({"configMapRef": {"name": name}, "directory": directory})
        config_maps.append({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, **content})
    metadata: Body = {"generateName": generate_name_prefix(Path(playbooks[0]).stem)}
    # The history tracks drift for each playbook. Many projects have a site.yml, so record the folder's name too.
    if not flags["git"]:
        labels = (f"{path.resolve().parent.name}/{path.absolute().name}" for path in map(Path, playbooks))
        metadata["annotations"] = {PLAYBOOK_FILE_ANNOTATION: ", ".join(labels)}
    job = {"apiVersion": API_VERSION, "kind": "Job", "metadata": metadata}
    return [apply_flags(job | {"spec": _drop_empty(spec)}, flags), *config_maps]


def _parse_env(argument: str) -> Body:
    name, is_given, value = argument.partition("=")
    if not is_given:
        raise CommandError(f"--env {argument}: write NAME=VALUE, or use --env-secret for a secret")
    return {"name": name, "value": value}


def _read_limit(flags: Body) -> str | None:
    """Return `--limit`. The form `@FILE` is read here, except with `--git`, where the file is in the repository."""
    limit: str | None = flags["limit"]
    if limit and limit.startswith("@") and not flags["git"]:
        limit = ",".join(local_files.read_text(Path(limit[1:])).split()) + ","
    if limit is not None and not limit.strip(" ,:"):
        raise CommandError("--limit is empty, which Ansible would treat as all hosts")
    return limit


def apply_flags(job: Body, flags: Body) -> Body:
    """Return the Job with the flags applied.

    Variables, environment, credentials and locks are added to those that the Job has. Other flags replace its fields.
    """
    spec = job["spec"]
    namespace, _, runner = (flags["runner"] or "").rpartition("/")
    credentials = {
        "sshSecretRef": _name_ref(flags["ssh_secret"]),
        "becomeSecretRef": _name_ref(flags["become_secret"]),
        "vaultSecretRefs": [_name_ref(name) for name in flags["vault_secret"]],
    }
    added = {
        "varsFrom": [{"secretRef": _name_ref(name)} for name in flags["vars_secret"]],
        "envFrom": [{"secretRef": _name_ref(name)} for name in flags["env_secret"]],
        "filesFrom": [{"secretRef": _name_ref(name)} for name in flags["files_secret"]],
        "env": [
            *map(_parse_env, flags["env"]),
            *({"name": name, "value": str(flags[flag])} for flag, name in FLAG_VARIABLES.items() if flags[flag]),
        ],
        "locks": list(flags["lock"]),
    }
    options = {
        "runnerRef": _drop_empty({"name": runner, "namespace": namespace}),
        "templateVars": flags["template_vars"],
        "credentials": spec.get("credentials", {}) | _drop_empty(credentials),
        "limit": _read_limit(flags),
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
    variables = extra_vars.merge_extra_vars(spec, flags["extra_vars"])
    spec = {name: value for name, value in spec.items() if name not in variables} | _drop_empty(variables | options)
    metadata = {name: value for name, value in job["metadata"].items() if name != "generateName" or not flags["name"]}
    return job | {"metadata": metadata | _drop_empty({"name": flags["name"]}), "spec": spec}


def parse_job(text: str, name: str) -> Body:
    """Return the one Job in the manifest `text`. `name` is the file's name, for errors."""
    documents = local_files.parse_yaml(text, name, ManifestLoader)
    job = documents[0] if len(documents) == 1 and isinstance(documents[0], dict) else {}
    has_parts = all(isinstance(job.get(part), dict) for part in ("metadata", "spec"))
    if (job.get("apiVersion"), job.get("kind")) != (API_VERSION, "Job") or not has_parts:
        raise CommandError(f"{name} must hold exactly one Job of {API_VERSION}; apply anything else with kubectl")
    return job
