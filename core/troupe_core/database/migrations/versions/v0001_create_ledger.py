"""Creates the first schema: runners, replicas, jobs, runs, locks, output and host results.

The statements of this Alembic migration are in the `.sql` file of the same name.
"""

from troupe_core.database.migrate import run_sql_beside

revision = "0001"
down_revision = None
upgrade = run_sql_beside(__file__)
