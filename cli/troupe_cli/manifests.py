"""Builds the Job that `troupe run` or `troupe adhoc` creates, from playbooks and Ansible's flags or from a manifest.

Throughout, `flags` maps the name of each option of the command to its value, as click has parsed it.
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
from troupe_cli.inventory_flags import InventoryFlags, parse_inventory_flags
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


def _read_inline_inventory(given: InventoryFlags, subject: object, missing: list[Path]) -> Body:
    """Return the inventory of a Job without a source. Refuse one that needs other local files, such as `missing`."""
    files = [*map(Path, given.paths)]
    missing = [*missing, *local_files.find_inventory_variables(files)]
    # A Job has one inline inventory, so it cannot take a folder or several inventories.
    missing += [path for path in files if path.is_dir() or len(files) + bool(given.hosts) > 1]
    text = given.hosts or "".join(local_files.read_text(path) for path in files if path not in missing)
    # An inventory script or a plugin's configuration only works as a file.
    missing += files if re.match(r"#!|(.*\n)*?plugin:", text[:4096]) else []
    if missing := [*dict.fromkeys(missing)]:
        names = ", ".join(map(str, missing[:5])) + (" and more" if len(missing) > 5 else "")
        raise CommandError(
            f"{subject} needs {names}, which would not be sent: add --project . to send the folder, or use --git"
        )
    if files and not text.strip():
        raise CommandError(f"the inventory {files[0]} is empty")
    return _inventory_field(given._replace(paths=[], hosts=text))


def _inventory_field(given: InventoryFlags) -> Body:
    return _drop_empty({"refs": [*map(_name_ref, given.names)], "paths": given.paths, "inline": given.hosts})


def _inline_spec(playbook: Path, given: InventoryFlags) -> Body:
    """Return the spec for a playbook that is sent without its folder. Refuse one that needs other local files."""
    text = local_files.read_text(playbook)
    if re.search(r"(?m)^kind: *Job\b", text):
        raise CommandError(f"{playbook} is a manifest; use: troupe run -f {playbook}")
    inventory = _read_inline_inventory(given, playbook, local_files.find_unsent_files(playbook, text))
    return {"playbook": {"inline": text}, "inventory": inventory}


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


def _source_spec(playbooks: tuple[str, ...], given: InventoryFlags, flags: Body) -> tuple[Body, Body | None]:
    """Return the spec for playbooks and inventories that are files of a source, and the files to send, if any."""
    directory, content, paths = flags["directory"], None, [*playbooks]
    if project := flags["project"]:
        if directory and not (project / directory).is_dir():
            raise CommandError(f"the project {project} has no directory '{directory}'")
        locate = partial(_project_path, project, directory)
        paths, given = [*map(locate, paths)], given._replace(paths=[*map(locate, given.paths)])
        source, content = {}, local_files.read_project(project)
    elif flags["git"]:
        git = _drop_empty({"url": flags["git"], "ref": flags["ref"], "secretRef": _name_ref(flags["git_secret"])})
        source = {"source": _drop_empty({"git": git, "directory": directory})}
    else:
        reference = {"name": flags["project_ref"], "ref": flags["ref"], "directory": directory}
        source = {"projectRef": _drop_empty(reference)}
    return source | {"playbook": _playbook_field(paths), "inventory": _inventory_field(given)}, content


def _assemble(metadata: Body, spec: Body, content: Body | None, flags: Body) -> list[Body]:
    """Return the Job with the flags applied, followed by a ConfigMap with `content` if there is any."""
    config_maps = []
    if content is not None:
        name = PROJECT_PREFIX + secrets.token_hex(4)
        spec = spec | {"source": _drop_empty({"configMapRef": {"name": name}, "directory": flags["directory"]})}
        config_maps.append({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, **content})
    job = {"apiVersion": API_VERSION, "kind": "Job", "metadata": metadata}
    return [apply_flags(job | {"spec": _drop_empty(spec)}, flags), *config_maps]


def _is_remote(flags: Body) -> bool:
    return bool(flags["git"] or flags["project_ref"])


def build_job(playbooks: tuple[str, ...], flags: Body) -> list[Body]:
    """Return the Job for these playbooks, followed by the ConfigMap with its files if it needs one."""
    given, content = parse_inventory_flags(flags), None
    if _is_remote(flags) or flags["project"]:
        spec, content = _source_spec(playbooks, given, flags)
    else:
        spec, *others = (_inline_spec(Path(one), given) for one in playbooks)
        # A Job has one inline playbook, so several playbooks go into a ConfigMap.
        if others:
            stems = (generate_name_prefix(Path(one).stem)[:-1] for one in playbooks)
            names = (f"{number}-{stem}.yml" for number, stem in enumerate(stems, 1))
            files = {name: one["playbook"]["inline"] for name, one in zip(names, (spec, *others), strict=True)}
            spec, content = spec | {"playbook": _playbook_field([*files])}, {"data": files}
    metadata: Body = {"generateName": generate_name_prefix(Path(playbooks[0]).stem)}
    # The history tracks drift for each playbook. Many projects have a site.yml, so record the folder's name too.
    if not _is_remote(flags):
        labels = (f"{path.resolve().parent.name}/{path.absolute().name}" for path in map(Path, playbooks))
        metadata["annotations"] = {PLAYBOOK_FILE_ANNOTATION: ", ".join(labels)}
    return _assemble(metadata, spec, content, flags)


def build_inline_job(playbook: str, name: str, flags: Body) -> list[Body]:
    """Work like `build_job`, for a playbook that is no file. The Job's name starts with `name`."""
    given, content = parse_inventory_flags(flags), None
    if _is_remote(flags) or flags["project"]:
        spec, content = _source_spec((), given, flags)
    else:
        # Whoever names an Inventory does not expect the settings of the current folder to apply.
        settings = [Path("ansible.cfg")] if os.path.exists("ansible.cfg") and not given.names else []
        spec = {"inventory": _read_inline_inventory(given, "the command", settings)}
    spec["playbook"] = {"inline": playbook}
    return _assemble({"generateName": generate_name_prefix(name)}, spec, content, flags)


def _parse_env(argument: str) -> Body:
    name, is_given, value = argument.partition("=")
    if not is_given:
        raise CommandError(f"--env {argument}: write NAME=VALUE, or use --env-secret for a secret")
    return {"name": name, "value": value}


def _read_limit(flags: Body) -> str | None:
    """Return `--limit`. The form `@FILE` is read here, unless the source is remote and so has that file."""
    limit: str | None = flags["limit"]
    if limit and limit.startswith("@") and not _is_remote(flags):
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
            *({"name": name, "value": str(flags[flag])} for flag, name in FLAG_VARIABLES.items() if flags.get(flag)),
        ],
        "locks": list(flags["lock"]),
    }
    options = {
        "runnerRef": _drop_empty({"name": runner, "namespace": namespace}),
        "templateVars": flags["template_vars"],
        "credentials": spec.get("credentials", {}) | _drop_empty(credentials),
        "limit": _read_limit(flags),
        "factCache": flags["fact_cache"],
        "startAtTask": flags.get("start_at_task"),
        "tags": list(flags.get("tags", ())),
        "skipTags": list(flags.get("skip_tags", ())),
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
