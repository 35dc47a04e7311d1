"""The list of Troupe's kinds. The CRDs, API paths, watches, the chart's roles and the command all derive from it."""

from troupe_core.api.cronjob import CronJob
from troupe_core.api.history import History
from troupe_core.api.inventory import Inventory
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.api.log_request import LogRequest
from troupe_core.api.maintenance_window import MaintenanceWindow
from troupe_core.api.notifier import Notifier
from troupe_core.api.project import Project
from troupe_core.api.resource import AnyResource
from troupe_core.api.runner import Runner
from troupe_core.api.template import Template

KINDS: tuple[type[AnyResource], ...] = (
    Job,
    Runner,
    CronJob,
    Template,
    Launch,
    Project,
    Inventory,
    MaintenanceWindow,
    History,
    Notifier,
    LogRequest,
)
BY_PLURAL = {kind.plural: kind for kind in KINDS}
