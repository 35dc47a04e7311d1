"""Adds pooled socket runners, fetching a source through another runner, and scheduling by free disk.

The statements of this Alembic migration are in the `.sql` file of the same name.
"""

from troupe_core.database.migrate import run_sql_beside

revision = "0007"
down_revision = "0006"
upgrade = run_sql_beside(__file__)
