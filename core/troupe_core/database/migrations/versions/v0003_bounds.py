"""Adds the columns that limit a tenant or a remote RTE, and the marker for a full disk.

The statements of this Alembic migration are in the `.sql` file of the same name.
"""

from pathlib import Path

from alembic import op

from troupe_core.database.migrate import run_script

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    run_script(op.get_bind(), Path(__file__).with_suffix(".sql"))
