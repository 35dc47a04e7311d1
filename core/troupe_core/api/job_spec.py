"""The spec of a Job: what to run, on which hosts and with which inputs. CronJobs and Templates embed it too."""

from datetime import datetime, timedelta
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, Field

from troupe_core import MAX_HOSTS, MAX_NAME_CHARS
from troupe_core.api import common
from troupe_core.api.common import INT32, Argument, Model, NamespaceName, ObjectName, Ref, ShortName, Uid
from troupe_core.api.holds import StartTime
from troupe_core.api.slices import Slices
from troupe_core.api.sources import (
    Environment,
    FromList,
    HostCredentials,
    Inline,
    JobInventory,
    Paths,
    ProjectRef,
    ResolvedInventory,
    SecretOrConfigMap,
    Source,
    VaultSecrets,
)
from troupe_core.values.sizes import MEMORY_PATTERN

MAX_VERBOSITY = 6
MUTABLE_FIELDS = ("abort", "suspend", "continueRollout", "priority", "ttlSecondsAfterFinished")

HostName = Annotated[str, Field(min_length=1, max_length=MAX_NAME_CHARS, pattern=r"^[^\x00]*$")]
HostNames = Annotated[list[HostName], Field(min_length=1, max_length=MAX_HOSTS)]
# A pattern is never empty, since Ansible would take that for all hosts.
Pattern = Annotated[str, Field(max_length=1_000_000, pattern=r"^[^\x00]*[^\x00\s,:][^\x00]*$")]

NOT_ZERO = common.validations(("!self.matches('^[0.]+[A-Za-z]')", "it must be more than zero"))
Reservation = Annotated[str, Field(max_length=16, pattern=MEMORY_PATTERN, json_schema_extra=NOT_ZERO)]


class RunnerRef(Model):
    name: ObjectName
    """Name of the Runner."""
    namespace: NamespaceName | None = None
    """The Runner's namespace, if not the Job's. The Runner must list the Job's namespace in `allowedNamespaces`."""


class Playbook(Model):
    model_config = common.rules(common.exactly_one("inline", "path", "paths"))

    inline: Inline | None = None
    """The playbook's text."""
    path: Argument | None = None
    """A file in the source, or the full name of a playbook in a collection."""
    paths: Paths | None = None
    """Playbook files in the source. They run in order, until one fails."""


class JobCredentials(Model):
    ssh_secret_ref: Ref | None = None
    """A Secret with `ssh-privatekey`, `ssh-certificate`, `passphrase`, `username`, `password` or `known_hosts`."""
    become_secret_ref: Ref | None = None
    """A Secret with the `password` for privilege escalation."""
    vault_secret_refs: VaultSecrets | None = None
    """Secrets with a vault `password` each. A Secret's name is its vault id."""


class Retry(Model):
    max_retries: Annotated[int, Field(ge=0, le=100)]
    """Further attempts after the first, for each slice."""
    when: Annotated[list[Literal["Abandoned", "Failed"]], Field(min_length=1, max_length=2)] = ["Abandoned", "Failed"]  # noqa: RUF012
    """The final phases after which a run is retried."""
    backoff_seconds: Annotated[int, Field(ge=0, le=3600)] = 10
    """The wait before the first retry. It doubles with each retry, up to an hour."""


class EarlierJob(Model):
    """A reference to a Job that has ended. The uid keeps a later Job of the same name from taking its place."""

    name: ObjectName
    """Name of the Job, in the same namespace. It may have been deleted."""
    uid: Uid
    """That Job's `metadata.uid`."""


class Resumption(EarlierJob):
    hosts: HostNames | None = None
    """That Job's own `hosts`, if it had any. Hosts that a play adds later run only if they are among these."""


class JobSpec(Model):
    model_config = common.rules(
        (
            "!has(self.inventory) || !has(self.inventory.paths) || has(self.source) || has(self.projectRef)",
            "inventory.paths needs a source or a projectRef",
        ),
        ("!has(self.source) || !has(self.projectRef)", "set source or projectRef, not both"),
        ("!has(self.listPlaybooks) || has(self.listHosts) && self.listHosts", "listPlaybooks needs listHosts"),
        ("!has(self.resumes) || has(self.hosts)", "resumes needs hosts"),
        ("!has(self.listHosts) || !has(self.slices) && !has(self.resumes)", "listHosts takes no slices or resumes"),
        ("!has(self.startingDeadlineSeconds) || has(self.startAt)", "startingDeadlineSeconds needs startAt"),
    )

    runner_ref: RunnerRef | None = None
    """Where to run. Omitted: the default Runner of the Job's namespace, else of the operator's."""
    source: Source | None = None
    """The project: playbooks, roles, inventories and `ansible.cfg`."""
    project_ref: ProjectRef | None = None
    """A Project, in place of `source`."""
    playbook: Playbook
    """What to run."""
    inventory: JobInventory | None = None
    """The hosts. Omitted: those that the source's `ansible.cfg` names; without a source, localhost alone."""
    vars: Annotated[dict[str, Any], Field(max_length=1000)] | None = None
    """Extra variables, up to 100 levels deep. They are data, never evaluated as Jinja unless `templateVars` is true."""
    vars_yaml: Inline | None = None
    """More extra variables, as YAML text, which keeps key order, `2.0`, `!unsafe` and `!vault`.

    They override `vars`.
    """
    defaults_yaml: Inline | None = None
    """Like `varsYaml`, but the outputs of earlier Jobs and all the Job's other variables override these."""
    template_vars: bool = False
    """Evaluate Jinja in `vars`, `varsYaml` and `defaultsYaml`."""
    parameters: Annotated[dict[str, Any], Field(max_length=64)] | None = None
    """Variables that are never evaluated as Jinja, and override all others. A Launch sets them."""
    env: Environment | None = None
    """Environment variables for Ansible. They override `envFrom`."""
    vars_from: FromList | None = None
    """Each key becomes a variable, never evaluated as Jinja. Later entries override earlier ones, and `vars` all."""
    env_from: FromList | None = None
    """Each key becomes an environment variable."""
    files_from: FromList | None = None
    """Each key becomes the file `$TROUPE_FILES/<name>/<key>`."""
    credentials: JobCredentials | None = None
    """Secrets for SSH, privilege escalation and vault."""
    limit: Pattern | None = None
    """Run only on hosts that match this pattern. It is never empty, since Ansible would take that for all hosts."""
    hosts: HostNames | None = None
    """Run only on hosts with exactly these names, and that `limit` matches too. A name is never a pattern."""
    host_pattern: Pattern | None = None
    """Run only on hosts that match this pattern, and `limit` and `hosts` too. It cannot name a file with `@`."""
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
    list_playbooks: bool | None = None
    """With `listHosts`, print the playbooks in the source in place of the hosts. The check of a Project sets it."""
    verbosity: Annotated[int, Field(ge=0, le=MAX_VERBOSITY)] = 0
    """The number of `-v` flags."""
    forks: Annotated[int, Field(ge=1, le=1000)] | None = None
    """Hosts that Ansible works on at once."""
    accelerate: bool | None = None
    """Keep one connection and one Python process on each host, and run each module in a fork of that process."""
    allow_no_hosts: bool = False
    """Succeed even if no play matches a host or an inventory does not parse."""
    timeout_seconds: Annotated[int, Field(ge=1, le=INT32)] | None = None
    """Longest time for the whole Job, from its first start. Omitted: none."""
    priority: Annotated[int, Field(ge=-INT32, le=INT32)] = 0
    """Jobs with a higher priority start first, and among equals the oldest. May change."""
    memory: Reservation | None = None
    """Memory to reserve on a replica for each run, such as `512Mi`."""
    disk: Reservation | None = None
    """Disk space to reserve for each run, such as `10Gi`. The run waits for a replica with that much to spare."""
    locks: Annotated[list[ObjectName], Field(max_length=16)] | None = None
    """Names of locks. Jobs of one namespace that name the same lock run one at a time."""
    slices: Slices | None = None
    """Split the hosts into runs that spread over the replicas, with optional canary waves and a failure budget."""
    retry: Retry | None = None
    """Run again on the hosts that are not known to have succeeded. Omitted: never run again."""
    depends_on: Annotated[list[Ref], Field(max_length=64)] | None = None
    """Jobs that must succeed first. Their `outputs` become variables, never evaluated as Jinja."""
    resumes: Resumption | None = None
    """Continue an earlier Job on `hosts`, with the variables that it had saved. `troupe rerun --failed` sets it."""
    changes_from: EarlierJob | None = None
    """An earlier Job whose changes on unfinished hosts still notify handlers in this one. `troupe rerun` sets it."""
    inherits_from: EarlierJob | None = None
    """Use the outputs that an earlier Job got from its `dependsOn`. `troupe rerun` sets it if a dependency is gone."""
    start_at: StartTime | None = None
    """Start no earlier than this time. It must not be in the past."""
    starting_deadline_seconds: Annotated[int, Field(ge=1, le=INT32)] | None = None
    """Fail if the Job has not started this long after `startAt`. Omitted: start however late."""
    override_windows: bool | None = None
    """Ignore maintenance windows. This needs the verb `override` on `maintenancewindows`."""
    suspend: bool = False
    """Start no further run. May change."""
    continue_rollout: AwareDatetime | None = None
    """Continue the rollout whose `status.rollout.pauseTime` is this time. `troupe resume` sets it. May change."""
    abort: bool = False
    """End the Job and its processes. May change, to true only."""
    ttl_seconds_after_finished: Annotated[int, Field(ge=0, le=INT32)] | None = None
    """Delete the Job this long after it ends. Omitted: kept. May change."""

    @property
    def ignores_windows(self) -> bool:
        """Whether no maintenance window holds the Job, because it overrides them or is not meant to change a host."""
        return bool(self.override_windows or self.check or self.list_hosts)

    @property
    def start_deadline(self) -> datetime | None:
        """The time from which the Job may no longer start."""
        seconds = self.starting_deadline_seconds
        return self.start_at + timedelta(seconds=seconds) if self.start_at and seconds else None

    @property
    def inventories(self) -> list[ResolvedInventory]:
        """The Inventories of a resolved spec, in the order in which Ansible reads them."""
        return (self.inventory and self.inventory.resolved) or []

    @property
    def sources(self) -> list[Source]:
        """The playbook's source and those of the Inventories."""
        return [*filter(None, (self.source, *(one.source for one in self.inventories)))]

    @property
    def references(self) -> list[SecretOrConfigMap]:
        """The Secrets and ConfigMaps that supply variables, environment and files, also to the Inventories."""
        lists = [self.vars_from, self.env_from, self.files_from]
        lists += [each for one in self.inventories for each in (one.vars_from, one.env_from, one.files_from)]
        return [reference for each in lists for reference in each or []]

    @property
    def _logins(self) -> list[JobCredentials | HostCredentials]:
        by_pattern = (entry for one in self.inventories for entry in one.credentials or [])
        return [self.credentials or JobCredentials(), *by_pattern]

    @property
    def passwords(self) -> list[Ref]:
        """The Secrets that must have a `password` key: those for privilege escalation and vault."""
        with_vaults: list[JobCredentials | ResolvedInventory] = [
            self.credentials or JobCredentials(),
            *self.inventories,
        ]
        vaults = (vault for one in with_vaults for vault in one.vault_secret_refs or [])
        return [*filter(None, (one.become_secret_ref for one in self._logins)), *vaults]

    @property
    def git_login(self) -> Ref | None:
        return self.source.git.secret_ref if self.source and self.source.git else None

    def secret_names(self, *, with_git: bool) -> set[str]:
        logins = [one.ssh_secret_ref for one in self._logins]
        logins += [source.git.secret_ref for source in self.sources if source.git and with_git]
        return {one.name for one in (*(one.secret_ref for one in self.references), *self.passwords, *logins) if one}

    @property
    def credential_names(self) -> set[str]:
        """The Secrets that only sign in, and supply no variables, environment or files."""
        return self.secret_names(with_git=True) - {one.secret_ref.name for one in self.references if one.secret_ref}

    @property
    def config_map_names(self) -> set[str]:
        holders: list[SecretOrConfigMap | Source | ResolvedInventory] = [*self.references, *self.sources]
        return {one.config_map_ref.name for one in (*holders, *self.inventories) if one.config_map_ref}

    @property
    def may_download(self) -> bool:
        """Whether the Job may need git or Galaxy. A ConfigMap source counts, since it may list requirements."""
        return any(not source.local for source in self.sources)


def refine_embedded_job(job_schema: dict[str, Any]) -> None:
    """Adapts the schema of the Job spec from which a CronJob or a Template makes any number of Jobs."""
    # The operator creates those Jobs, so nobody's right to override windows would be checked for them.
    for_one_job = (
        ("!has(self.overrideWindows)", "overrideWindows can be set only on a Job or a Launch"),
        ("!has(self.startAt)", "startAt can be set only on a Job or a Launch"),
    )
    for keyword, checks in common.validations(*for_one_job).items():
        job_schema[keyword] = [*job_schema[keyword], *checks]
    # Leaving out `inventory.resolved` keeps the CRD small.
    inventory = job_schema["properties"]["inventory"]
    del inventory["properties"]["resolved"]
    for rule in inventory["x-kubernetes-validations"]:
        rule["rule"] = rule["rule"].removesuffix(" || has(self.resolved)")
