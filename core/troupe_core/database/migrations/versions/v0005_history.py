"""Adds the archive: records of deleted Jobs, each host's history, fact caches and compressed output.

The statements of this Alembic migration are in the `.sql` file of the same name.
"""

from troupe_core.database.migrate import run_sql_beside

revision = "0005"
down_revision = "0004"
upgrade = run_sql_beside(__file__)
