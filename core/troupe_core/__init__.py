"""The code that the operator, the RTE (the program that runs Ansible), the command and the console share.

This file holds the names and limits that all of them use. It imports nothing, so the engine, which runs inside
Ansible's own process, can import it cheaply.
"""

VERSION = "0.3.0"
GROUP = "troupe.run"
API_VERSION = f"{GROUP}/v1alpha1"
MAX_HOSTS = 100_000
MAX_NAME_CHARS = 512
# What stands in the place of a secret in output and in status.
MASK = "********"
# The operator reads a Secret only if this label names the purpose, such as `job`, `runner` or `notify`.
USE_LABEL = f"{GROUP}/use"
# `troupe import` writes this placeholder for each value that it cannot get. The operator refuses a Secret that has it.
FILL_IN = "TROUPE_FILL_IN"
# The operator copies an object's uid here. An object whose own uid differs is a copy, such as one from a backup.
UID_ANNOTATION = f"{GROUP}/uid"
# The name prefix of the ConfigMap in which `troupe run` uploads local files, just after it has created their Job.
PROJECT_PREFIX = "troupe-project-"
LOG_KEY_HEADER = "X-Troupe-Log-Key"
CRON_LABEL = f"{GROUP}/cronjob"
LAUNCH_LABEL = f"{GROUP}/launch"
TEMPLATE_LABEL = f"{GROUP}/template"
PREVIEW_LABEL = f"{GROUP}/preview"
# This annotation asks the operator to run a CronJob now. It holds the CronJob's uid, the Unix time and the user's name.
TRIGGER_ANNOTATION = f"{GROUP}/trigger"
# On a History, this annotation holds the random token that identifies the namespace's archive in the database.
ARCHIVE_ANNOTATION = f"{GROUP}/archive"
# On a Job, this annotation names the file that the inline playbook came from. Drift is tracked per playbook, and the
# file name lets an edited playbook count as the same one.
PLAYBOOK_FILE_ANNOTATION = f"{GROUP}/playbook-file"
# These annotations name a user. The admission policy lets users write only their own name.
NAMING = tuple(f"{GROUP}/{deed}-by" for deed in ("created", "aborted", "resumed", "continued"))
CREATED_BY, ABORTED_BY, RESUMED_BY, CONTINUED_BY = NAMING
# A Job with `listHosts` reports each host and its groups in an output event of this kind.
LISTED_HOST = "listed_host"
# Any change to this annotation of a Project, an Inventory or a Template makes the operator refresh it.
REFRESH_ANNOTATION = f"{GROUP}/refresh"
# These are error messages of the operator's log port. `troupe doctor` looks for them, to tell an answer of the operator
# from one of a proxy in between.
WRONG_LOG_KEY = "the log key is wrong or missing, or this Job's output is no longer kept"
NO_DATABASE = "the operator cannot reach the database"
CANNOT_WRITE = "the database cannot be written"
LEDGER_FULL = f"{CANNOT_WRITE}: the database's disk is full"
