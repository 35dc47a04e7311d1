"""What the operator, the RTE and the CLI share.

The names and limits that all know are here, so that the engine can have them without importing a library.
"""

VERSION = "0.3.0"
GROUP = "troupe.run"
API_VERSION = f"{GROUP}/v1alpha1"
MAX_HOSTS = 100_000
MAX_NAME_CHARS = 512
MASK = "********"
USE_LABEL = f"{GROUP}/use"
# Marks what is still missing in a Secret that `troupe import` has written. The operator uses no such Secret.
FILL_IN = "TROUPE_FILL_IN"
UID_ANNOTATION = f"{GROUP}/uid"
# Of the ConfigMap in which `troupe run` sends files, just after it has created their Job.
PROJECT_PREFIX = "troupe-project-"
LOG_KEY_HEADER = "X-Troupe-Log-Key"
CRON_LABEL = f"{GROUP}/cronjob"
LAUNCH_LABEL = f"{GROUP}/launch"
TEMPLATE_LABEL = f"{GROUP}/template"
PREVIEW_LABEL = f"{GROUP}/preview"
# Asks the operator to run a CronJob now: its uid, the Unix time and the name of whoever asks.
TRIGGER_ANNOTATION = f"{GROUP}/trigger"
ARCHIVE_ANNOTATION = f"{GROUP}/archive"
# On a Job, the file that its inline playbook came from. With it, an edited playbook still ends its earlier drift.
PLAYBOOK_FILE_ANNOTATION = f"{GROUP}/playbook-file"
# Annotations that name a user. The admission policy lets nobody write another's name.
CREATED_BY, ABORTED_BY, RESUMED_BY = NAMING = tuple(f"{GROUP}/{deed}-by" for deed in ("created", "aborted", "resumed"))
# The kind of the events in which a Job with `listHosts` gives each host and its groups.
LISTED_HOST = "listed_host"
# The log port's refusals, by which `troupe doctor` tells the operator's own answer from a proxy's.
WRONG_LOG_KEY = "the log key is wrong or missing, or this Job's output is no longer kept"
NO_DATABASE = "the operator cannot reach the database"
CANNOT_WRITE = "the ledger cannot be written"
LEDGER_FULL = f"{CANNOT_WRITE}: the database's disk is full"
