"""Keep Launches, and who created each Job."""

from pathlib import Path

from alembic import op

from troupe_core.database.migrate import run_script

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    run_script(op.get_bind(), Path(__file__).with_suffix(".sql"))
