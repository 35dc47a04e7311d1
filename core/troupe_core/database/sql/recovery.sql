-- Recovery after the database has been restored from a backup, or has failed over to a standby that was behind.
-- The database may then have forgotten that a job ran. These functions detect that, and end the job instead of running it again.
-- The top of ../recovery.py gives the whole reasoning, and its four rules are the headings here.

-- Rule 1: detect a possible restore, and start nothing until the rows have been verified.

-- Returns a value that changes when the server restarts or is replaced, or when the `job` table is recreated or truncated.
CREATE OR REPLACE FUNCTION troupe_epoch() RETURNS text LANGUAGE sql STABLE AS $$
    SELECT concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), 'job'::regclass::oid, pg_relation_filenode('job'))
$$;

-- Returns whether an operator has verified the rows since the epoch last changed.
CREATE OR REPLACE FUNCTION troupe_is_verified() RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM ledger WHERE verified_epoch = troupe_epoch());
END $$;

-- Rule 2: a Job's status wins over a row that is behind it.

-- This is the default of RTE_LEASE_SECONDS. It stands in for a replica's lease when that is unknown or cannot be trusted.
CREATE OR REPLACE FUNCTION troupe_default_lease() RETURNS interval LANGUAGE sql IMMUTABLE AS $$
    SELECT interval '120 seconds'
$$;

-- Gives a job the final phase that its status shows, or 'Abandoned' if its result is unknown.
CREATE OR REPLACE FUNCTION troupe_force_final_phase(
    p_job bigint, p_ending text, p_reason text, p_message text, p_runs_started integer, p_started_at timestamptz,
    p_ended_at timestamptz DEFAULT NULL
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    j job := troupe_lock_job(p_job);
BEGIN
    IF j.finished_at IS NULL OR j.runs_started < p_runs_started THEN
        PERFORM troupe_mark_results_lost(p_job) WHERE greatest(j.runs_started, p_runs_started) > 0;
    END IF;
    IF j.finished_at IS NOT NULL THEN
        -- The row has already ended, but perhaps with fewer runs than status shows, or only with a guessed final phase.
        -- It must catch up all the same, because the operator writes no status from a row that is behind.
        UPDATE job SET runs_started = greatest(runs_started, p_runs_started), ending = p_ending, reason = p_reason, message = p_message
        WHERE id = p_job AND (runs_started < p_runs_started OR (reason = 'LedgerLost' AND p_reason <> 'LedgerLost'));
        PERFORM troupe_mark_job_changed(p_job), troupe_replace_job_notification(p_job) WHERE FOUND;
    ELSE
        PERFORM troupe_request_heartbeat(incarnation) FROM run WHERE job_id = p_job AND state = 'running';
        UPDATE run SET state = p_ending, reason = p_reason, finished_at = now(), awaited = true WHERE job_id = p_job AND state = 'running';
        -- A forgotten run may stay alive for one more lease on any replica that could have claimed it.
        UPDATE job SET ending = p_ending, reason = p_reason, message = p_message,
            runs_started = greatest(runs_started, p_runs_started), started_at = coalesce(started_at, p_started_at),
            fenced_until = CASE WHEN p_ending = 'Abandoned' THEN now() + coalesce((
                SELECT max(lease) FROM replica JOIN runner r ON r.id = replica.runner_id
                WHERE coalesce(r.id = j.runner_id, troupe_admits(r, j.namespace))
            ), troupe_default_lease()) END
        WHERE id = p_job;
        IF p_ending = 'Abandoned' AND j.locks <> '{}' THEN
            PERFORM troupe_reclaim_locks(j);
        END IF;
        PERFORM troupe_advance(p_job);
    END IF;
    PERFORM troupe_drop_outdated_notifications(j.uid, p_ended_at);
END $$;

-- Gives an abandoned job its named locks back, since its forgotten run may still be alive. The restored database may have
-- granted them to another job meanwhile. That job loses them again, unless it has started.
CREATE OR REPLACE FUNCTION troupe_reclaim_locks(j job) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    displaced bigint[];
BEGIN
    SELECT array_agg(DISTINCT job_id) INTO displaced FROM lock_request l JOIN job holder ON holder.id = l.job_id
    WHERE l.namespace = j.namespace AND l.name = ANY (j.locks) AND l.held AND holder.id <> j.id AND holder.started_at IS NULL;
    UPDATE lock_request SET held = false WHERE job_id = ANY (displaced);
    DELETE FROM lock_request WHERE job_id = j.id;
    INSERT INTO lock_request (job_id, namespace, name, priority, held)
    SELECT j.id, j.namespace, unnest(j.locks), j.priority, true ON CONFLICT DO NOTHING;
    PERFORM troupe_advance(id) FROM unnest(displaced) AS id;
END $$;

-- Rule 3: what a replica says it has run wins over a row that is behind it.

-- Ends a job that a replica has started, although the database has no record of that claim.
CREATE OR REPLACE FUNCTION troupe_abandon_forgotten_job(p_job bigint) RETURNS void LANGUAGE sql AS $$
    SELECT troupe_force_final_phase(p_job, 'Abandoned', 'LedgerLost',
        'the database has lost its record of the run; check the hosts before running it again', 1, now())
$$;

-- Asks for a heartbeat from each replica that has sent none since p_since. Returns whether any is still worth waiting for.
-- The wait ends after a sixth of the lease, which is two heartbeats by default. Claims pause on every runner meanwhile, so an
-- untrusted replica behind a socket cannot lengthen the wait with a long lease.
CREATE OR REPLACE FUNCTION troupe_ask_silent_replicas(p_since timestamptz) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM troupe_request_heartbeat(incarnation) FROM replica JOIN runner ON runner.id = runner_id
    WHERE state IN ('live', 'draining') AND heartbeat_at < p_since
        AND now() < p_since + least(lease, CASE WHEN mode <> 'Database' THEN troupe_default_lease() END) / 6;
    RETURN FOUND;
END $$;

-- Compares a heartbeat with the rows, and ends each job that the replica has taken further than the database remembers.
-- p_held lists the runs that the replica holds, as of its claim number p_ticket. p_started lists its latest runs, even finished ones.
CREATE OR REPLACE FUNCTION troupe_check_heartbeat(p_incarnation uuid, p_runner bigint, p_ticket bigint, p_held uuid[], p_started jsonb)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    forgotten bigint;
BEGIN
    -- The replica received these runs and no longer holds them, so the database has lost their results.
    IF EXISTS (SELECT FROM run WHERE incarnation = p_incarnation AND state = 'running' AND ticket <= p_ticket AND id <> ALL (p_held)) THEN
        PERFORM troupe_lock_scheduler();
        PERFORM troupe_abandon_run(id, 'LedgerLost', 'the database has lost how the run ended')
        FROM run WHERE incarnation = p_incarnation AND state = 'running' AND ticket <= p_ticket AND id <> ALL (p_held);
    END IF;
    -- The replica holds these runs, but the database has lost the claims and would hand the runs out again.
    IF EXISTS (SELECT FROM run WHERE id = ANY (p_held) AND state IN ('blocked', 'ready')) THEN
        PERFORM troupe_lock_scheduler();
        PERFORM troupe_abandon_forgotten_job(job_id) FROM run JOIN job ON job.id = run.job_id
        WHERE run.id = ANY (p_held) AND state IN ('blocked', 'ready') AND job.runner_id = p_runner;
    END IF;
    -- The replica has started these attempts, but the database has no started run for them. A job that has no runner yet
    -- counts only while the rows are unverified, so that an untrusted replica cannot end other runners' jobs at will.
    FOR forgotten IN
        SELECT DISTINCT job.id FROM jsonb_to_recordset(p_started) AS started (job uuid, slice integer, attempt integer)
        JOIN job ON job.uid = started.job
        WHERE job.finished_at IS NULL AND coalesce(job.runner_id = p_runner, (
            SELECT troupe_admits(r, job.namespace) AND NOT troupe_is_verified() FROM runner r WHERE r.id = p_runner
        )) AND NOT EXISTS (
            SELECT FROM run WHERE job_id = job.id AND slice = started.slice AND attempt = started.attempt AND started_at IS NOT NULL)
    LOOP
        PERFORM troupe_lock_scheduler(), troupe_abandon_forgotten_job(forgotten);
    END LOOP;
    -- These jobs have no row yet, and the replica may be gone by the time that they get one. troupe_check_submission looks here.
    IF NOT troupe_is_verified() THEN
        INSERT INTO unrecorded_run (job, runner_id)
        SELECT DISTINCT started.job, p_runner FROM jsonb_to_recordset(p_started) AS started (job uuid)
        WHERE NOT EXISTS (SELECT FROM job WHERE uid = started.job) ORDER BY 1 ON CONFLICT DO NOTHING;
    END IF;
END $$;

-- Returns whether the locked row j may be queued as the Job with the uid p_uid. Ends the job if a replica has already run it.
CREATE OR REPLACE FUNCTION troupe_check_submission(j anyelement, p_uid uuid) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF j.uid IS DISTINCT FROM p_uid THEN
        RETURN false;  -- The operator read the row's id before a restore, which has removed the row or given its id to another job.
    ELSIF j.queued_at IS NULL AND EXISTS (
        SELECT FROM unrecorded_run JOIN runner r ON r.id = runner_id WHERE job = j.uid AND troupe_admits(r, j.namespace)
    ) THEN
        PERFORM troupe_abandon_forgotten_job(j.id);
        RETURN false;
    END IF;
    RETURN true;
END $$;

-- Returns whether this replica has claimed the run for which it sends output or a result. If the run is still waiting, the
-- database has lost the claim, and the job is ended before it can run again. p_runner confines a socket to its own runner.
CREATE OR REPLACE FUNCTION troupe_check_claim(p_run uuid, p_incarnation uuid, p_runner bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    r run;
BEGIN
    SELECT * INTO r FROM run WHERE id = p_run;
    IF r.state IN ('blocked', 'ready') THEN
        PERFORM troupe_abandon_forgotten_job(id) FROM job WHERE id = r.job_id AND runner_id = coalesce(p_runner, runner_id);
        RETURN false;
    END IF;
    RETURN (r.incarnation = p_incarnation AND (
        r.runner_id = coalesce(p_runner, r.runner_id) OR p_runner = (SELECT runner_id FROM replica WHERE incarnation = p_incarnation)
    )) IS TRUE;
END $$;

CREATE OR REPLACE FUNCTION troupe_prune_unrecorded_runs() RETURNS void LANGUAGE sql AS $$
    DELETE FROM unrecorded_run WHERE at < now() - interval '30 days'
$$;

-- Rule 4: mark the output and the host results that are lost, and never guess them.

-- Marks a gap in the events of run r. The lost events may have carried host results and checkpoints, so a retry can no longer
-- rely on either. p_silently leaves out the line in the output.
CREATE OR REPLACE FUNCTION troupe_mark_events_lost(r anyelement, p_count bigint, p_silently boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM troupe_add_output_line(r.job_id, format('[%s events are missing here: the database lost them]', p_count), r.slice, r.attempt)
    WHERE NOT p_silently;
    UPDATE run SET listed = false WHERE id = r.id AND state = 'running';
    PERFORM troupe_discard_checkpoints(r.job_id, r.slice) WHERE FOUND;
END $$;

-- Marks each host that is not ok as lost, because the job went on after the backup was taken. p_slice limits this to one slice.
CREATE OR REPLACE FUNCTION troupe_mark_results_lost(p_job bigint, p_slice integer DEFAULT NULL, p_attempt integer DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE host_result SET result = 'interrupted', lost = true, message = 'the database has lost what happened after this',
        file = NULL, line = NULL
    WHERE job_id = p_job AND slice = coalesce(p_slice, slice) AND result <> 'ok';
    PERFORM troupe_discard_checkpoints(p_job, coalesce(p_slice, 0));
    PERFORM troupe_add_output_line(p_job, '[the rest of the output is missing: the database lost it]', p_slice, p_attempt);
END $$;

-- Replaces lost results once the caller can account for every host. The hosts in p_failed get p_result, and the others are ok.
CREATE OR REPLACE FUNCTION troupe_recover_results(p_job bigint, p_failed text[], p_result text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM feed WHERE job_id = p_job FOR UPDATE;
    IF EXISTS (SELECT FROM host_result WHERE job_id = p_job AND lost) THEN
        UPDATE feed SET filed = false WHERE job_id = p_job;
        UPDATE host_result SET result = 'ok', lost = false, task = NULL, message = NULL, play = NULL, step = NULL
        WHERE job_id = p_job AND lost AND host <> ALL (p_failed);
        INSERT INTO host_result (job_id, host, slice, result, message, play)
        SELECT DISTINCT p_job, unnest(p_failed), 0, p_result, 'the database has lost the details', ''
        ON CONFLICT (job_id, host) DO UPDATE SET result = p_result, message = excluded.message, task = NULL, lost = false;
    END IF;
END $$;

-- Handles the result of run r when the database has lost the run's last events. If the run succeeded, its hosts are ok,
-- except the hosts of the slices that it has planned, which have yet to run.
CREATE OR REPLACE FUNCTION troupe_mark_last_events_lost(r anyelement, p_events bigint, p_outcome jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM troupe_append(r.id, r.incarnation, p_events + 1, '[]');  -- An empty batch after the last event marks the gap.
    IF (p_outcome -> 'hosts_known')::boolean THEN
        PERFORM troupe_mark_results_lost(r.job_id, r.slice, r.attempt);
        PERFORM troupe_recover_results(r.job_id, '{}', 'failed') WHERE p_outcome ->> 'ending' = 'Succeeded';
        UPDATE host_result SET result = 'pending' WHERE job_id = r.job_id AND slice = 0 AND host IN (
            SELECT jsonb_path_query(p_outcome, '$.slices[*].hosts[*]') #>> '{}');
    END IF;
END $$;
