"""Stores how far each host got, and the checkpoints from which a later run continues.

The statements of this Alembic migration are in the `.sql` file of the same name.
"""

from pathlib import Path

from alembic import op

from troupe_core.database.migrate import run_script

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    run_script(op.get_bind(), Path(__file__).with_suffix(".sql"))
