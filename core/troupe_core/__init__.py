"""What the operator, the RTE and the CLI share."""

VERSION = "0.1.0"
GROUP = "troupe.run"
API_VERSION = f"{GROUP}/v1alpha1"
FINAL_PHASES = ("Succeeded", "Failed", "Aborted", "Abandoned")
USE_LABEL = f"{GROUP}/use"
UID_ANNOTATION = f"{GROUP}/uid"
LOG_KEY_HEADER = "X-Troupe-Log-Key"
CRON_LABEL = f"{GROUP}/cronjob"
