"""Adds what maintenance windows, rollouts, artifacts and the export for auditors store.

The statements of this Alembic migration are in the `.sql` file of the same name.
"""

from pathlib import Path

from troupe_core.database.migrate import run_sql_beside

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    for part in sorted(Path(__file__).parent.glob("v0011_*.sql")):
        run_sql_beside(str(part))()
