-- The work that the operator does on a timer: leader election, finding what is overdue, expiring replicas, and pruning.

-- Lets the current transaction commit without waiting for the disk or for a standby, for changes that can safely be lost.
-- A function's SET clause cannot do that, because its effect ends when the function returns, which is before the commit.
CREATE OR REPLACE FUNCTION troupe_commit_asynchronously() RETURNS void LANGUAGE sql AS $$
    SELECT set_config('synchronous_commit', 'off', true)
$$;

-- Each operator calls this about once a second. It elects the leader for the time p_lead, and returns the work that is due
-- as a `Tick` (../maintenance.py). An operator of the last release never leads, because it can no longer do a leader's work.
--
-- After an outage or with a full disk, replicas may have been unable to send heartbeats. `steady_since` then restarts every
-- lease, so that their runs are not abandoned for a problem of the database.
CREATE OR REPLACE FUNCTION troupe_tick(
    p_operator uuid, p_home text, p_lead interval, p_protocol integer
) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    may_lead boolean := p_protocol >= troupe_protocol();
    l ledger;
BEGIN
    PERFORM troupe_commit_asynchronously();
    UPDATE ledger SET home = p_home, ticked_at = now(),
        steady_since = CASE WHEN ticked_at < now() - p_lead OR NOT troupe_is_verified() OR full_until > now()
                            THEN now() ELSE steady_since END,
        leader = CASE WHEN may_lead AND leader_until <= now() THEN p_operator ELSE leader END,
        leader_until = CASE WHEN may_lead AND (leader_until <= now() OR leader = p_operator) THEN now() + p_lead ELSE leader_until END
    RETURNING * INTO l;
    RETURN jsonb_build_object(
        'leading', may_lead AND l.leader = p_operator,
        'is_full', l.full_until > now(),
        'unverified_epoch', nullif(troupe_epoch(), l.verified_epoch),
        'expired', ARRAY(SELECT incarnation FROM replica
                         WHERE state IN ('live', 'draining') AND greatest(heartbeat_at, l.steady_since) + lease < now()
                         UNION SELECT incarnation FROM run JOIN replica USING (incarnation)
                         WHERE run.state = 'running' AND replica.state = 'gone'),
        'due', '[]'::jsonb,  -- An operator of the last release requires this key.
        'seconds_until_due', troupe_seconds_until_due(),
        'unadmitted', ARRAY(SELECT namespace || '/' || name FROM feed JOIN job ON job.id = job_id
                            WHERE reported < version AND deleted_at IS NULL AND queued_at IS NULL AND reason IS NULL LIMIT 2000),
        'unreported', ARRAY(SELECT namespace || '/' || name FROM feed JOIN job ON job.id = job_id
                            WHERE reported < version AND deleted_at IS NULL ORDER BY job_id LIMIT 2000),
        'wanted', ARRAY(SELECT id FROM runner WHERE NOT gone AND EXISTS (SELECT FROM run WHERE runner_id = runner.id AND state = 'ready')),
        'uncounted', EXISTS (SELECT FROM feed JOIN job ON job.id = job_id
                             WHERE reported < version AND deleted_at IS NOT NULL AND finished_at IS NOT NULL)
    );
END $$;

-- Returns the seconds until troupe_advance_due_jobs has something to do, or null if no job has a timer.
CREATE OR REPLACE FUNCTION troupe_seconds_until_due() RETURNS float LANGUAGE plpgsql AS $$
BEGIN
    RETURN CASE WHEN EXISTS (SELECT FROM window_change) THEN 0 ELSE (
        SELECT greatest(extract(epoch FROM wake_at - clock_timestamp()), 0) FROM job WHERE wake_at IS NOT NULL ORDER BY wake_at LIMIT 1
    ) END;
END $$;

-- Advances one batch of the jobs that are due, and returns the seconds until the next batch is.
-- The runners take turns, each with its best jobs first. So when a window opens for thousands of jobs, those that start
-- first are ready after the first batch, and another runner's jobs do not wait for them all.
CREATE OR REPLACE FUNCTION troupe_advance_due_jobs() RETURNS float LANGUAGE plpgsql AS $$
DECLARE
    due bigint;
BEGIN
    IF NOT troupe_is_verified() THEN
        RETURN NULL;
    END IF;
    PERFORM troupe_lock_scheduler();
    PERFORM troupe_wake_selected_jobs();
    FOR due IN
        SELECT id FROM job WHERE wake_at <= now()
        ORDER BY row_number() OVER (PARTITION BY runner_id ORDER BY priority DESC, created_at, id), id LIMIT 100
    LOOP
        PERFORM troupe_advance(due);
    END LOOP;
    RETURN troupe_seconds_until_due();
END $$;

-- Marks a replica as gone and abandons its runs. The lease is checked again, because a heartbeat may have just arrived.
CREATE OR REPLACE FUNCTION troupe_expire_replica(p_incarnation uuid) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    dead replica;
BEGIN
    UPDATE replica SET state = 'gone' WHERE incarnation = p_incarnation
        AND (state = 'gone' OR (state <> 'superseded' AND greatest(heartbeat_at, (SELECT steady_since FROM ledger)) + lease < now()))
    RETURNING * INTO dead;
    IF FOUND THEN
        PERFORM troupe_lock_scheduler(), troupe_notify_runner_changed(dead.runner_id);
        PERFORM troupe_abandon_run(id, 'ReplicaLost', format('the RTE replica %s stopped sending heartbeats', dead.id),
                                   dead.heartbeat_at + dead.lease)
        FROM run WHERE incarnation = p_incarnation AND state = 'running';
    END IF;
END $$;

-- Deletes one batch of rows that are no longer needed, and returns whether there may be more. Of a socket runner's stopped
-- replicas only the latest 100 are kept, because an untrusted RTE could create any number of them.
CREATE OR REPLACE FUNCTION troupe_prune(p_keep interval) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM replica WHERE incarnation IN (
        SELECT incarnation FROM replica WHERE state IN ('gone', 'superseded') AND (
            heartbeat_at < now() - greatest(p_keep, '1 hour') OR incarnation IN (
                SELECT past.incarnation FROM runner, LATERAL (
                    SELECT incarnation FROM replica WHERE runner_id = runner.id AND state IN ('gone', 'superseded')
                    ORDER BY heartbeat_at DESC OFFSET 100
                ) past WHERE mode <> 'Database' AND NOT EXISTS (SELECT FROM run WHERE incarnation = past.incarnation AND state = 'running')
            )
        ) FOR UPDATE SKIP LOCKED
    );
    PERFORM troupe_prune_unrecorded_runs(), troupe_prune_fetch_requests();
    RETURN troupe_prune_jobs(p_keep);
END $$;
