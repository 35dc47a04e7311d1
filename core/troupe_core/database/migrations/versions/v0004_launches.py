"""Stores Launches, and who created each Job.

The statements of this Alembic migration are in the `.sql` file of the same name.
"""

from troupe_core.database.migrate import run_sql_beside

revision = "0004"
down_revision = "0003"
upgrade = run_sql_beside(__file__)
