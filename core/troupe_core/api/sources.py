"""The parts of a Job's spec that say where its files and hosts come from. Projects and Inventories use them too."""

from typing import Annotated

from pydantic import Field

from troupe_core.api import common
from troupe_core.api.common import Argument, Model, Ref, ShortName

MAX_INVENTORIES = 8
Inline = Annotated[str, Field(min_length=1, max_length=1024 * 1024)]
Paths = Annotated[list[Argument], Field(min_length=1, max_length=32)]
VaultSecrets = Annotated[list[Ref], Field(max_length=16)]


class GitSource(Model):
    model_config = common.rules(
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
    """A Secret with the keys of a Job's `credentials.sshSecretRef`, and `ca.crt` for a private authority."""


class LocalSource(Model):
    path: Argument
    """A folder under the RTE's `ANSIBLE_PATH`."""


class Source(Model):
    model_config = common.rules(common.exactly_one("git", "configMapRef", "local"))

    git: GitSource | None = None
    """A git repository, with its submodules."""
    config_map_ref: Ref | None = None
    """A ConfigMap; each key is a file, and `__` in a key stands for `/`."""
    local: LocalSource | None = None
    """A folder mounted into the RTE."""
    directory: Argument | None = None
    """The folder of the source that Ansible runs in. `ansible.cfg`, requirements and all paths are relative to it."""


class ProjectRef(Model):
    name: ShortName
    """Name of the Project, in the same namespace."""
    ref: Argument | None = None
    """A branch, tag or commit, in place of the Project's."""
    directory: Argument | None = None
    """A folder of the source, in place of the Project's `directory`."""


class EnvVar(Model):
    name: Annotated[str, Field(max_length=253, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
    """Name of the variable."""
    value: Annotated[str, Field(max_length=32768, pattern=r"^[^\x00]*$")] = ""
    """The value. `$(TROUPE_FILES)` expands to the `filesFrom` folder, `$(TROUPE_FILE:name/key)` to a file's content."""


class SecretOrConfigMap(Model):
    """A Secret or a ConfigMap."""

    model_config = common.rules(common.exactly_one("secretRef", "configMapRef"))

    secret_ref: Ref | None = None
    """A Secret labelled `troupe.run/use: job`. Its values are masked in the output."""
    config_map_ref: Ref | None = None
    """A ConfigMap."""


FromList = Annotated[list[SecretOrConfigMap], Field(max_length=16)]
Environment = Annotated[list[EnvVar], Field(max_length=100)]


class HostCredentials(Model):
    """The Secrets with which Ansible signs in to some of an Inventory's hosts."""

    model_config = common.rules(
        ("has(self.sshSecretRef) || has(self.becomeSecretRef)", "set sshSecretRef, becomeSecretRef or both")
    )

    hosts: Argument
    """An Ansible host pattern, such as `windows` or `dmz:&web`."""
    ssh_secret_ref: Ref | None = None
    """A Secret with the same keys as a Job's `credentials.sshSecretRef`."""
    become_secret_ref: Ref | None = None
    """A Secret with the `password` for privilege escalation."""


class InventoryContent(Model):
    """What an Inventory contributes to each Job that names it."""

    config_map_ref: Ref | None = None
    """A ConfigMap that is read as an inventory folder, before `paths`. `__` in a key stands for `/`."""
    source: Source | None = None
    """The files that `paths` are in. It may differ from the playbook's source."""
    paths: Paths | None = None
    """Inventory files, scripts or folders in the source."""
    inline: Annotated[str, Field(min_length=1, max_length=128 * 1024)] | None = None
    """The text of an INI or YAML inventory, read after `paths`. A larger one belongs in a ConfigMap."""
    limit: Argument | None = None
    """An Ansible host pattern. The Inventory has only those of its hosts that match it."""
    vars_from: FromList | None = None
    """Each key becomes a variable of every Job that uses the Inventory. The Job's own `varsFrom` overrides these."""
    env: Environment | None = None
    """Environment variables for the inventory's plugins and scripts. They override `envFrom`."""
    env_from: FromList | None = None
    """Each key becomes an environment variable."""
    files_from: FromList | None = None
    """Each key becomes the file `$TROUPE_FILES/<name>/<key>`."""
    vault_secret_refs: VaultSecrets | None = None
    """Secrets with a vault `password` each. A Secret's name is its vault id."""
    credentials: Annotated[list[HostCredentials], Field(max_length=32)] | None = None
    """Secrets by host pattern. The first entry that matches a host wins, and the Job's own serve the other hosts."""

    @property
    def git(self) -> GitSource | None:
        return self.source.git if self.source else None


class ResolvedInventory(InventoryContent):
    """A copy of an Inventory that refers to no Project, so that later edits of either do not change it."""

    name: ShortName
    """Name of the Inventory."""


class InventoryRef(Model):
    name: ShortName
    """Name of the Inventory, in the same namespace."""


class JobInventory(Model):
    model_config = common.rules(
        (
            "has(self.inline) || has(self.paths) || has(self.refs) || has(self.resolved)",
            "set refs, paths or inline, or several of them",
        )
    )

    refs: Annotated[list[InventoryRef], Field(min_length=1, max_length=MAX_INVENTORIES)] | None = None
    """Inventories. Ansible reads them in this order, and then `paths` and `inline`."""
    inline: Inline | None = None
    """The text of an INI or YAML inventory."""
    paths: Paths | None = None
    """Inventory files, scripts or folders in the source."""
    resolved: Annotated[list[ResolvedInventory], Field(min_length=1, max_length=MAX_INVENTORIES)] | None = None
    """Copies of Inventories, in place of `refs`. Launches and `troupe rerun` set it."""
