"""Records when the admission policy was in force, so that history can tell a true user name from a mere claim.

Without the policy, anyone can write any name into a Job's annotations or a Launch's `spec.by`. The operator checks for
the policy before it admits a Launch, but a plain Job must start without that delay. So the operator checks in the
background, within a minute of each change of a Job, and stores the periods in which the answer was yes.
"""

from troupe_core.database.connection import Database

# This is true if the policy was in force during the whole life of the job or launch `j`. It is NULL if `j` is older
# than the first check, as everything is that an earlier release stored.
IN_VERIFIED_PERIOD = """(
    SELECT bool_or(j.finished_at < until) FROM verified_period p
    WHERE p.namespace = j.namespace AND since <= j.created_at
)"""
# A namespace's first Job is what causes the first check, so the first period begins a little earlier.
BEGIN_PERIOD = """
INSERT INTO verified_period (namespace, since) SELECT :namespace, CASE
    WHEN EXISTS (SELECT FROM verified_period WHERE namespace = :namespace) THEN now()
    ELSE now() - interval '1 minute' END
ON CONFLICT DO NOTHING
"""
# The policy may have gone at any time since the check before. Without a period to end, an empty one is stored, which
# marks the first check.
END_PERIOD = """
WITH ended AS (
    UPDATE verified_period SET until = greatest(since, now() - interval '2 minutes')
    WHERE namespace = :namespace AND until = 'infinity'
) INSERT INTO verified_period SELECT :namespace, now() - interval '1 minute', now() - interval '1 minute'
WHERE NOT EXISTS (SELECT FROM verified_period WHERE namespace = :namespace) ON CONFLICT DO NOTHING
"""


async def record_check(db: Database, namespace: str, *, is_in_force: bool) -> None:
    await db.rows(BEGIN_PERIOD if is_in_force else END_PERIOD, namespace=namespace)
