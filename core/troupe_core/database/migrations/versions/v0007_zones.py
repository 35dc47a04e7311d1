"""Pool socket runners, relay sources between runners, and fit runs to free disk."""

from pathlib import Path

from alembic import op

from troupe_core.database.migrate import run_script

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    run_script(op.get_bind(), Path(__file__).with_suffix(".sql"))
