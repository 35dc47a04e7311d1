"""Keep the records of deleted Jobs, each host's history and facts, and finished output packed."""

from pathlib import Path

from alembic import op

from troupe_core.database.migrate import run_script

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    run_script(op.get_bind(), Path(__file__).with_suffix(".sql"))
