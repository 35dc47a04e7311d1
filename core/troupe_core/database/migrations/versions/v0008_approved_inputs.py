"""Stores the inputs that an approval covers, retried runs' outputs, drift by playbook, and recoveries.

The statements of this Alembic migration are in the `.sql` file of the same name.
"""

from pathlib import Path

from alembic import op

from troupe_core.database.migrate import run_script

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    run_script(op.get_bind(), Path(__file__).with_suffix(".sql"))
