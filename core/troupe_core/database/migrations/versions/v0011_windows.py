"""Adds what maintenance windows, rollouts, `maxConcurrent`, artifacts and the export for auditors store.

The statements of this Alembic migration are in the `.sql` file of the same name.
"""

from troupe_core.database.migrate import run_sql_beside

revision = "0011"
down_revision = "0010"
upgrade = run_sql_beside(__file__)
