"""Adds the columns that limit a tenant or a remote RTE, and the marker for a full disk.

The statements of this Alembic migration are in the `.sql` file of the same name.
"""

from troupe_core.database.migrate import run_sql_beside

revision = "0003"
down_revision = "0002"
upgrade = run_sql_beside(__file__)
