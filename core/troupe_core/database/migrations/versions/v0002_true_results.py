"""Stores how far each host got, and the checkpoints from which a later run continues.

The statements of this Alembic migration are in the `.sql` file of the same name.
"""

from troupe_core.database.migrate import run_sql_beside

revision = "0002"
down_revision = "0001"
upgrade = run_sql_beside(__file__)
