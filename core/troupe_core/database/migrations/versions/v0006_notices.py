"""Keep the Notifiers' outbox, and the deliveries that webhooks have had."""

from pathlib import Path

from alembic import op

from troupe_core.database.migrate import run_script

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    run_script(op.get_bind(), Path(__file__).with_suffix(".sql"))
