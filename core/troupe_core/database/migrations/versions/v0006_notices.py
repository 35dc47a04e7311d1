"""Adds the queue of notifications, and the deliveries that webhooks have received.

The statements of this Alembic migration are in the `.sql` file of the same name.
"""

from troupe_core.database.migrate import run_sql_beside

revision = "0006"
down_revision = "0005"
upgrade = run_sql_beside(__file__)
