-- Ends a run, and creates the runs that follow from it: the slices that it has planned, or its retry.
-- The order of locks at the top of scheduling.sql applies here too.

-- Creates a run for each slice that a sliced job's first run (slice 0) has planned, and a pending result for each host.
CREATE OR REPLACE FUNCTION troupe_create_slices(p_job bigint, p_slices jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO run (job_id, slice, hosts, scope)
    SELECT p_job, place, ARRAY(SELECT jsonb_array_elements_text(planned -> 'hosts')), planned -> 'scope'
    FROM jsonb_array_elements(p_slices) WITH ORDINALITY AS slices (planned, place);
    INSERT INTO host_result (job_id, host, slice)
    SELECT DISTINCT ON (host) p_job, host, slice FROM run, unnest(hosts) AS host WHERE job_id = p_job AND slice > 0
    ON CONFLICT (job_id, host) DO UPDATE SET slice = excluded.slice, attempt = 0;
    UPDATE job SET hosts_total = (SELECT count(*) FROM host_result WHERE job_id = p_job), slices_total = jsonb_array_length(p_slices)
    WHERE id = p_job;
END $$;

-- Creates the next attempt of run r, if the job's retry policy asks for one, and returns whether it did.
-- The attempt covers the hosts that are not ok. If r did not get as far as listing its hosts, it covers the same hosts as r.
CREATE OR REPLACE FUNCTION troupe_retry_run(j anyelement, r record, p_message text, p_alive_until timestamptz)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    remaining text[] := r.hosts;
    pause interval := greatest(least(j.backoff * 2 ^ least(r.attempt - 1, 12), '1 hour'), p_alive_until - now());
BEGIN
    IF j.ending IS NOT NULL OR j.abort_message IS NOT NULL OR r.state <> ALL (j.retry_on) OR r.attempt > j.max_retries
        OR r.reason IN ('TimedOut', 'NotSliceable', 'Incomplete', 'LedgerLost', 'PreviewOutdated', 'HostNotMatched')
    THEN
        RETURN false;
    END IF;
    IF r.listed THEN
        remaining := ARRAY(SELECT host FROM host_result WHERE job_id = j.id AND slice = r.slice AND result <> 'ok' ORDER BY host);
    END IF;
    IF remaining = '{}' THEN
        RETURN false;
    END IF;
    INSERT INTO run (job_id, slice, attempt, hosts, scope, not_before)
    VALUES (j.id, r.slice, r.attempt + 1, remaining, r.scope, now() + pause);
    PERFORM troupe_add_output_line(j.id, format('Attempt %s ended %s: %s. Attempt %s follows in %s s.',
        r.attempt, r.state, p_message, r.attempt + 1, ceil(extract(epoch FROM pause))), r.slice, r.attempt);
    RETURN true;
END $$;

-- Ends a run that is in progress. The same transaction creates its retry or its slices, so that a crash cannot lose them.
-- p_alive_until is set if nobody saw the run's processes die: retries and named locks then wait until that time.
-- p_hosts_known says that all of the run's host results have arrived.
CREATE OR REPLACE FUNCTION troupe_end_run(
    p_run uuid, p_ending text, p_reason text, p_message text, p_alive_until timestamptz DEFAULT NULL,
    p_outputs text DEFAULT NULL, p_outputs_if_retried text DEFAULT NULL, p_hosts_known boolean DEFAULT false, p_slices jsonb DEFAULT NULL,
    p_playbook_stopped boolean DEFAULT false
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    j job := troupe_lock_job((SELECT job_id FROM run WHERE id = p_run));
    r run;
BEGIN
    SELECT * INTO r FROM run WHERE id = p_run AND state = 'running' FOR UPDATE;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    PERFORM troupe_mark_hosts_interrupted(r, p_hosts_known) WHERE p_reason <> 'LedgerLost' AND p_ending <> 'Succeeded';
    PERFORM troupe_mark_results_lost(j.id, r.slice, r.attempt) WHERE p_reason = 'LedgerLost';
    IF j.abort_message IS NOT NULL AND p_ending IN ('Aborted', 'Abandoned') THEN
        SELECT 'Aborted', 'Aborted', j.abort_message INTO p_ending, p_reason, p_message;
    END IF;
    -- A run that was cut off sends no final outputs (set_stats), so it keeps the ones that it sent while it ran.
    UPDATE run SET state = p_ending, reason = p_reason, finished_at = now(), outputs = coalesce(p_outputs, outputs)
    WHERE id = p_run RETURNING * INTO r;

    IF troupe_retry_run(j, r, p_message, p_alive_until) THEN
        UPDATE run SET retried_outputs = outputs, outputs = p_outputs_if_retried WHERE id = p_run;
    ELSIF p_ending = 'Failed' AND j.canary_ends IS NOT NULL THEN
        PERFORM troupe_fail_rollout_slice(j, r, p_message, p_playbook_stopped);
    ELSIF p_ending <> 'Succeeded' THEN
        UPDATE job SET ending = p_ending, reason = p_reason,
            message = CASE WHEN r.slice > 0 AND p_ending <> 'Aborted' THEN format('slice %s: ', r.slice) ELSE '' END || p_message
        WHERE id = j.id AND ending IS NULL;
    ELSIF j.slice_size IS NOT NULL AND r.slice = 0 THEN
        PERFORM troupe_create_slices(j.id, coalesce(p_slices, '[]'));
    ELSIF NOT EXISTS (SELECT FROM learned WHERE job_id = j.id AND slice = troupe_changes_only_slice()) THEN
        -- The slice's host checkpoints are no longer needed. A job with `changesFrom` keeps them, because a later rerun
        -- must know that this slice has already run the pending handlers.
        DELETE FROM learned WHERE job_id = j.id AND slice = r.slice;
    END IF;
    IF p_ending = 'Succeeded' AND r.attempt > 1 THEN
        UPDATE run SET retried_outputs = NULL WHERE job_id = j.id AND slice = r.slice;
    END IF;
    IF j.rollout IS NOT NULL THEN
        PERFORM troupe_update_rollout(r);
    END IF;
    UPDATE job SET fenced_until = greatest(fenced_until, p_alive_until) WHERE id = j.id AND p_alive_until IS NOT NULL;
    PERFORM troupe_advance(j.id);
END $$;

-- Ends a run whose replica has not reported how it ended. `awaited` lets that replica still deliver the run's output.
CREATE OR REPLACE FUNCTION troupe_abandon_run(p_run uuid, p_reason text, p_cause text, p_alive_until timestamptz DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    SELECT troupe_end_run(p_run, 'Abandoned', p_reason, p_cause || '; check the hosts before running it again', p_alive_until);
    UPDATE run SET awaited = true WHERE id = p_run AND finished_at = now();
$$;
