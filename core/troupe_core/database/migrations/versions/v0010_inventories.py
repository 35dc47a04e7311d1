"""Adds what Projects, Inventories and execution environments store.

The statements of this Alembic migration are in the `.sql` file of the same name.
"""

from troupe_core.database.migrate import run_sql_beside

revision = "0010"
down_revision = "0009"
upgrade = run_sql_beside(__file__)
