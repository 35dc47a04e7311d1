"""Stores the inputs that an approval covers, retried runs' outputs, drift by playbook, and recoveries.

The statements of this Alembic migration are in the `.sql` file of the same name.
"""

from troupe_core.database.migrate import run_sql_beside

revision = "0008"
down_revision = "0007"
upgrade = run_sql_beside(__file__)
