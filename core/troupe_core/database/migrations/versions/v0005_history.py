"""Adds the archive: records of deleted Jobs, each host's history, fact caches and compressed output.

The statements of this Alembic migration are in the `.sql` file of the same name.
"""

from pathlib import Path

from alembic import op

from troupe_core.database.migrate import run_script

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    run_script(op.get_bind(), Path(__file__).with_suffix(".sql"))
