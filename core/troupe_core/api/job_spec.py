"""What a Job is to run."""

from typing import Annotated, Any, Literal

from pydantic import Field

from troupe_core import MAX_HOSTS, MAX_NAME_CHARS
from troupe_core.api.common import (
    INT32,
    Argument,
    Model,
    NamespaceName,
    ObjectName,
    Ref,
    ShortName,
    Uid,
    exactly_one,
    rules,
    validations,
)
from troupe_core.values.sizes import MEMORY_PATTERN

Inline = Annotated[str, Field(min_length=1, max_length=1024 * 1024)]
MUTABLE_FIELDS = ("abort", "suspend", "priority", "ttlSecondsAfterFinished")

HostName = Annotated[str, Field(min_length=1, max_length=MAX_NAME_CHARS, pattern=r"^[^\x00]*$")]
HostNames = Annotated[list[HostName], Field(min_length=1, max_length=MAX_HOSTS)]

NOT_ZERO = validations(("!self.matches('^[0.]+[A-Za-z]')", "it must be more than zero"))
Reservation = Annotated[str, Field(max_length=16, pattern=MEMORY_PATTERN, json_schema_extra=NOT_ZERO)]


class RunnerRef(Model):
    name: ObjectName
    """Name of the Runner."""
    namespace: NamespaceName | None = None
    """Its namespace, if not the Job's. That Runner must list the Job's namespace in `allowedNamespaces`."""


class GitSource(Model):
    model_config = rules(
        (
            "!self.url.matches('^(?i)(https?://[^/]*@|[a-z+]+://[^/@]*:[^/@]*@)')",
            "put credentials in a Secret and name it in secretRef, not in the URL",
        )
    )

    url: Argument
    """An HTTPS or SSH address of the repository."""
    ref: Argument | None = None
    """A branch, tag or commit. Omitted: the remote's HEAD."""
    secret_ref: Ref | None = None
    """A Secret with `ssh-privatekey`, `passphrase`, `known_hosts`, `username`, `password` or `ca.crt`."""


class LocalSource(Model):
    path: Argument
    """A folder under the RTE's `ANSIBLE_PATH`."""


class Source(Model):
    model_config = rules(exactly_one("git", "configMapRef", "local"))

    git: GitSource | None = None
    """A git repository, with its submodules."""
    config_map_ref: Ref | None = None
    """A ConfigMap; each key is a file, and `__` in a key stands for `/`."""
    local: LocalSource | None = None
    """A folder mounted into the RTE."""
    directory: Argument | None = None
    """The folder in it that Ansible runs in. `ansible.cfg`, requirements and the spec's paths start there."""


class Playbook(Model):
    model_config = rules(exactly_one("inline", "path", "paths"))

    inline: Inline | None = None
    """The playbook's text."""
    path: Argument | None = None
    """A file in the source, or the full name of a playbook in a collection."""
    paths: Annotated[list[Argument], Field(min_length=1, max_length=32)] | None = None
    """Files in the source, played in turn until one ends with a failure."""


class Inventory(Model):
    model_config = rules(("has(self.inline) || has(self.paths)", "set inline, paths or both"))

    inline: Inline | None = None
    """The text of an INI or YAML inventory."""
    paths: Annotated[list[Argument], Field(min_length=1, max_length=32)] | None = None
    """Inventory files, scripts or folders in the source."""


class EnvVar(Model):
    name: Annotated[str, Field(max_length=253, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
    """Name of the variable."""
    value: Annotated[str, Field(max_length=32768, pattern=r"^[^\x00]*$")] = ""
    """Its value. `$(TROUPE_FILES)` stands for the folder that `filesFrom` fills.

    `$(TROUPE_FILE:name/key)` stands for the content of one of those files.
    """


class From(Model):
    model_config = rules(exactly_one("secretRef", "configMapRef"))

    secret_ref: Ref | None = None
    """A Secret labelled `troupe.run/use: job`. Its values are masked in the output."""
    config_map_ref: Ref | None = None
    """A ConfigMap."""


FromList = Annotated[list[From], Field(max_length=16)]


class Credentials(Model):
    ssh_secret_ref: Ref | None = None
    """A Secret with `ssh-privatekey`, `passphrase`, `username`, `password` or `known_hosts`."""
    become_secret_ref: Ref | None = None
    """A Secret with the `password` for privilege escalation."""
    vault_secret_refs: Annotated[list[Ref], Field(max_length=16)] | None = None
    """Secrets with a vault `password` each. A Secret's name is its vault id."""


class Slices(Model):
    size: Annotated[int, Field(ge=1, le=INT32)]
    """Hosts per run."""
    parallel: Annotated[int, Field(ge=1, le=1000)] = 1
    """Runs at once."""


class Retry(Model):
    max_retries: Annotated[int, Field(ge=0, le=100)]
    """Further attempts after the first, for each slice."""
    when: Annotated[list[Literal["Abandoned", "Failed"]], Field(min_length=1, max_length=2)] = ["Abandoned", "Failed"]  # noqa: RUF012
    """The endings that are retried."""
    backoff_seconds: Annotated[int, Field(ge=0, le=3600)] = 10
    """Wait before the first retry. It doubles each time, up to an hour."""


class EarlierJob(Model):
    name: ObjectName
    """Name of the Job, in the same namespace. It may have been deleted."""
    uid: Uid
    """Its `metadata.uid`."""


class Resumption(EarlierJob):
    hosts: HostNames | None = None
    """The `hosts` that it was limited to, which bound the hosts that plays may yet add."""


class JobSpec(Model):
    model_config = rules(
        ("!has(self.inventory) || !has(self.inventory.paths) || has(self.source)", "inventory.paths needs a source"),
        ("!has(self.resumes) || has(self.hosts)", "resumes needs hosts"),
        ("!has(self.listHosts) || !has(self.slices) && !has(self.resumes)", "listHosts takes no slices or resumes"),
    )

    runner_ref: RunnerRef | None = None
    """Where to run. Omitted: the default Runner of the Job's namespace, else of the operator's."""
    source: Source | None = None
    """The project: playbooks, roles, inventories and `ansible.cfg`."""
    playbook: Playbook
    """What to run."""
    inventory: Inventory | None = None
    """The hosts. Omitted: those that the source's `ansible.cfg` names; without a source, localhost alone."""
    vars: Annotated[dict[str, Any], Field(max_length=1000)] | None = None
    """Extra variables, up to 100 levels deep. They are data, never evaluated as Jinja unless `templateVars` is true."""
    vars_yaml: Inline | None = None
    """More, as YAML, which keeps key order, keys that are not text, `2.0`, `!unsafe` and `!vault`. They win."""
    defaults_yaml: Inline | None = None
    """Like `varsYaml`, but the weakest: the outputs of earlier Jobs and all other variables win."""
    template_vars: bool = False
    """Evaluate Jinja in `vars`, `varsYaml` and `defaultsYaml`."""
    parameters: Annotated[dict[str, Any], Field(max_length=64)] | None = None
    """Variables that are always literal, and win over all others. A Launch sets them."""
    env: Annotated[list[EnvVar], Field(max_length=100)] | None = None
    """Environment variables for Ansible. They win over `envFrom`."""
    vars_from: FromList | None = None
    """Each key becomes a variable, always literal. Later entries win, and `vars` wins over them."""
    env_from: FromList | None = None
    """Each key becomes an environment variable."""
    files_from: FromList | None = None
    """Each key becomes the file `$TROUPE_FILES/<name>/<key>`."""
    credentials: Credentials | None = None
    """Secrets for SSH, privilege escalation and vault."""
    limit: Annotated[str, Field(max_length=1_000_000, pattern=r"^[^\x00]*[^\x00\s,:][^\x00]*$")] | None = None
    """Run only on hosts that match this pattern. It is never empty, since Ansible would take that for all hosts."""
    hosts: HostNames | None = None
    """Run only on hosts with exactly these names, and that `limit` matches too. A name is never a pattern."""
    start_at_task: Argument | None = None
    """Start at the first task with this name, as `--start-at-task` does."""
    tags: Annotated[list[Argument], Field(max_length=100)] | None = None
    """Run only tasks with these tags."""
    skip_tags: Annotated[list[Argument], Field(max_length=100)] | None = None
    """Skip tasks with these tags."""
    check: bool = False
    """Predict changes without making them."""
    diff: bool = False
    """Show the differences in changed files."""
    fact_cache: ShortName | None = None
    """Start with the facts that Jobs of this namespace have gathered under this name, and add to them."""
    list_hosts: bool | None = None
    """Run no task, and print the hosts that the plays match, with their groups. `troupe inventory` sets it."""
    verbosity: Annotated[int, Field(ge=0, le=6)] = 0
    """As many `-v` flags."""
    forks: Annotated[int, Field(ge=1, le=1000)] | None = None
    """Hosts that Ansible works on at once."""
    accelerate: bool | None = None
    """Keep a connection and a Python on each host, and run each module in a fork of that."""
    allow_no_hosts: bool = False
    """Succeed even if no play matches a host or an inventory does not parse."""
    timeout_seconds: Annotated[int, Field(ge=1, le=INT32)] | None = None
    """Longest time for the whole Job, from its first start. Omitted: none."""
    priority: Annotated[int, Field(ge=-INT32, le=INT32)] = 0
    """Higher starts first, then oldest first. May change."""
    memory: Reservation | None = None
    """Memory to reserve on a replica for each run, such as `512Mi`."""
    disk: Reservation | None = None
    """Disk to reserve for each run, such as `10Gi`. A replica must have so much free and unreserved."""
    locks: Annotated[list[ObjectName], Field(max_length=16)] | None = None
    """Names, per namespace, that no other Job holds while this one runs."""
    slices: Slices | None = None
    """Split the hosts into runs that spread over the replicas."""
    retry: Retry | None = None
    """Run again on the hosts that are not known to have succeeded. Omitted: never run again."""
    depends_on: Annotated[list[Ref], Field(max_length=64)] | None = None
    """Jobs that must succeed first. Their `outputs` become literal variables."""
    resumes: Resumption | None = None
    """Go on with `hosts` from where this Job ended, with what its hosts had learned. `rerun --failed` sets it."""
    changes_from: EarlierJob | None = None
    """Count what this Job changed on the hosts that it did not finish as changed, so that their handlers run.

    `troupe rerun` sets it.
    """
    inherits_from: EarlierJob | None = None
    """Take the outputs that this Job got from its `dependsOn`. `rerun` sets it when one of those is gone."""
    suspend: bool = False
    """Start no further run. May change."""
    abort: bool = False
    """End the Job and its processes. May change, to true only."""
    ttl_seconds_after_finished: Annotated[int, Field(ge=0, le=INT32)] | None = None
    """Delete the Job this long after it ends. Omitted: kept. May change."""

    @property
    def references(self) -> list[From]:
        return [*(self.vars_from or []), *(self.env_from or []), *(self.files_from or [])]

    @property
    def passwords(self) -> list[Ref]:
        credentials = self.credentials or Credentials()
        return [*filter(None, (credentials.become_secret_ref, *(credentials.vault_secret_refs or [])))]

    @property
    def git_login(self) -> Ref | None:
        return self.source.git.secret_ref if self.source and self.source.git else None

    def secret_names(self, *, with_git: bool) -> set[str]:
        logins = self.credentials.ssh_secret_ref if self.credentials else None, self.git_login if with_git else None
        return {one.name for one in (*(one.secret_ref for one in self.references), *self.passwords, *logins) if one}

    @property
    def may_download(self) -> bool:
        """Whether another runner could fetch for it. A ConfigMap may list requirements."""
        return bool(self.source and not self.source.local)
