"""Tests what migration 0008 does to existing rows, by removing its columns from a current database and running it again.

That lets a test create its rows with today's code.
"""

from hack.postgres import query
from troupe_core.database.migrate import HERE

UNDO_0008 = """
ALTER TABLE replica DROP started_at;
ALTER TABLE job DROP recorded_inputs, DROP left_out, DROP playbook_ids, DROP checked_ids, DROP task_selection;
ALTER TABLE run DROP retried_outputs, DROP facts_refused;
ALTER TABLE host_result DROP is_open_drift;
ALTER TABLE launch DROP recovered_by;
ALTER TABLE delivery DROP body_digest;
DROP INDEX launch_resumed;
"""


def migrate_from_0007(database_url):
    query(database_url, UNDO_0008 + (HERE / "migrations/versions/v0008_approved_inputs.sql").read_text())
