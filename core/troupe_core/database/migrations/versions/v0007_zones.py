"""Adds pooled socket runners, fetching a source through another runner, and scheduling by free disk.

The statements of this Alembic migration are in the `.sql` file of the same name.
"""

from pathlib import Path

from alembic import op

from troupe_core.database.migrate import run_script

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    run_script(op.get_bind(), Path(__file__).with_suffix(".sql"))
