"""Converts AWX's execution environments into pools of the Helm chart, and chooses the Runner for a job or inventory.

Jobs that share a pool trust each other, so each namespace that uses an execution environment gets a pool of its own.
"""

from functools import cache

from troupe_cli.awx.objects import AwxObject, AwxRef, ReportNotes, quoted
from troupe_cli.awx.output import ImportOutput, drop_empty, note_if_missing, slug
from troupe_cli.awx.report import VALUES_FILE
from troupe_cli.awx.template_use import TemplateUse
from troupe_core.api.resource import Body

# These instance groups come with AWX, and say nothing about where a job must run.
DEFAULT_GROUPS = ("default", "controlplane", "tower")
# AWX installs execution environments whose names start like this, and uses one for the jobs that name none.
DEFAULT_ENVIRONMENTS = ("AWX EE", "Default execution environment")
CONTROL_PLANE = "Control Plane Execution Environment"
PULL_POLICIES = {"always": "Always", "missing": "IfNotPresent", "never": "Never"}
POOL_NAME_CHARS = 24


def instance_group(*candidates: AwxObject) -> str | None:
    """Return the first instance group that one of the objects names, unless it is one of AWX's own."""
    group = next(filter(None, (one.ref("instance_groups") for one in candidates)), None)
    return group.name if group and group.name not in DEFAULT_GROUPS else None


class PoolChooser:
    """Follows AWX's rules for choosing an execution environment and an instance group."""

    def __init__(self, out: ImportOutput) -> None:
        self._out, self._catalog = out, out.catalog
        self.convert = cache(self._convert)
        self._converted: set[AwxObject] = set()
        installed = (one for one in out.catalog.each("execution_environment") if not one.organization)
        defaults = [one for one in installed if one.name.startswith(DEFAULT_ENVIRONMENTS)]
        # "AWX EE (latest)" sorts after those with a version number.
        self._default = defaults[-1] if defaults else None

    def choose_for_job(self, use: TemplateUse) -> Body | None:
        """Return the `runnerRef` of a job, which inherits what it does not set from its project and its owners."""
        inventories = self._catalog.referenced("inventory", use.owner_of("inventory"))
        organizations = self._organizations(use.template, *inventories)
        owners = [(use.owner_of("execution_environment"), "execution_environment")]
        inherited_from = (*self._catalog.referenced("project", use.template), *organizations)
        owners += [(one, "default_environment") for one in inherited_from]
        group = instance_group(use.owner_of("instance_groups"), *inventories, *organizations)
        return self._choose(owners, group, use.namespace, use.notes)

    def choose_for_inventory(self, item: AwxObject, sources: list[AwxObject], namespace: str) -> Body | None:
        """Return the `runnerRef` that lists an inventory's hosts. Without sources, any Runner can do that."""
        if not sources:
            return None
        organizations = self._organizations(item)
        owners = [(one, "execution_environment") for one in sources]
        owners += [(one, "default_environment") for one in organizations]
        for source in (one for one in sources if one.ref("execution_environment")):
            source.notes.warn("Jobs read it in their own execution environment, which must have its plugin too")
        return self._choose(owners, instance_group(item, *organizations), namespace, item.notes)

    def _organizations(self, *items: AwxObject) -> list[AwxObject]:
        refs = [(AwxRef(self._out.organization_of(one) or ""), one) for one in items]
        return [found for ref, one in refs for found in self._catalog.candidates(["organization"], ref, one)]

    def _choose(
        self, owners: list[tuple[AwxObject, str]], group: str | None, namespace: str, notes: ReportNotes
    ) -> Body | None:
        """`owners` are the objects that may name an execution environment, each with its field, strongest first."""
        environment = self._find_environment(owners, notes)
        if group:
            name = slug(f"{group} {environment.name}" if environment else group, POOL_NAME_CHARS)
            image = f", with the image of {environment.title}" if environment else ""
            notes.add_todo(f"a Runner `{name}` in its namespace, for the instance group {quoted(group)}{image}")
            return {"name": name}
        if not environment:
            return None
        name = self.convert(environment, namespace)
        note_if_missing(notes, environment, f"the pool `{name}`", namespace)
        if environment.errors:
            notes.add_todo(f"the pool `{name}` in `{namespace}`, since {environment.title} was not imported")
        return {"name": name}

    def _find_environment(self, owners: list[tuple[AwxObject, str]], notes: ReportNotes) -> AwxObject | None:
        named = [(ref, owner) for owner, field in owners if (ref := owner.ref(field))]
        if not named:
            return self._default
        ref, owner = named[0]
        is_installed = ref.name.startswith((*DEFAULT_ENVIRONMENTS, CONTROL_PLANE))
        if is_installed and not self._catalog.candidates(["execution_environment"], ref, owner):
            return None
        if isinstance(found := self._catalog.find_by_name("execution_environment", ref, owner), str):
            notes.add_blocker(found)
            return None
        return found

    def _convert(self, item: AwxObject, namespace: str) -> str:
        """Add the namespace's pool for an execution environment, and return the pool's name."""
        wanted = f"{namespace} {item.name}" if item in self._converted else item.name
        self._converted.add(item)
        name = self._out.name("pool", "", (item.key, namespace), wanted, POOL_NAME_CHARS)
        if item.is_missing:
            return name
        if not (image := item.text("image").strip()):
            item.add_error("it has no image")
        environment = drop_empty({"image": image, "imagePullPolicy": PULL_POLICIES.get(item.text("pull"))})
        if credential := item.ref("credential"):
            item.notes.add_todo(f"the chart's `imagePullSecrets`, for the credential {quoted(credential.name)}")
        item.used_fields.add("managed")
        if not item.errors:
            placement = {"namespace": namespace, "default": False, "autoscaling": {"minReplicas": 0, "maxReplicas": 5}}
            self._out.pools[name] = {"executionEnvironment": environment} | placement
            item.notes.add_result(f"the pool `{name}` for `{namespace}`, in `{VALUES_FILE}`")
        return name
