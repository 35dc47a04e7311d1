"""Adds what Inventories, execution environments and AWX's API store.

The statements of this Alembic migration are in the `.sql` file of the same name.
"""

from pathlib import Path

from troupe_core.database.migrate import run_sql_beside

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    for part in sorted(Path(__file__).parent.glob("v0010_*.sql")):
        run_sql_beside(str(part))()
