"""Drops the columns and functions that only programs of earlier releases used.

The statements of this Alembic migration are in the `.sql` file of the same name.
"""

from troupe_core.database.migrate import run_sql_beside

revision = "0009"
down_revision = "0008"
upgrade = run_sql_beside(__file__)
