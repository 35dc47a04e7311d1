"""Keep what bounds a tenant or a remote RTE, and word of a full disk."""

from pathlib import Path

from alembic import op

from troupe_core.database.migrate import run_script

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    run_script(op.get_bind(), Path(__file__).with_suffix(".sql"))
