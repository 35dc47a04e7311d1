"""Keep how far each host got, and what a later run needs to go on from there."""

from pathlib import Path

from alembic import op

from troupe_core.database.migrate import run_script

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    run_script(op.get_bind(), Path(__file__).with_suffix(".sql"))
