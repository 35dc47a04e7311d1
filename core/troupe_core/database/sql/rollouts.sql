-- Decides how a rollout goes on. A rollout is a sliced job with canary waves (slices.first) or a failure budget
-- (slices.maxFailedHosts). scheduling.sql calls these functions for such jobs only, and has locked the job.
--
-- The first slice of each wave has `waits` in its scope, so troupe_mark_runs_ready keeps the waves apart.

-- Stores where the canary waves end and how many hosts may fail, once the slices have been created.
-- A percentage is rounded down, so that the budget is never larger than what the user wrote.
CREATE OR REPLACE FUNCTION troupe_plan_rollout(p_job bigint) RETURNS void LANGUAGE sql AS $$
    UPDATE job SET
        canary_ends = ARRAY(SELECT max(slice) FROM run WHERE job_id = p_job AND (scope -> 'canary_wave')::integer > 0
                            GROUP BY scope -> 'canary_wave' ORDER BY 1),
        max_failed_hosts = CASE
            WHEN right(rollout ->> 'max_failed_hosts', 1) <> '%' THEN (rollout ->> 'max_failed_hosts')::integer
            ELSE floor(rtrim(rollout ->> 'max_failed_hosts', '%')::numeric
                       * (SELECT count(*) FROM host_result WHERE job_id = p_job AND slice > 0) / 100) END
    WHERE id = p_job
$$;

-- Returns the number of the wave that a slice is in, from 1. The wave after the canary waves has all other slices.
CREATE OR REPLACE FUNCTION troupe_wave_of(p_slice integer, p_canary_ends integer[]) RETURNS integer LANGUAGE sql IMMUTABLE AS $$
    SELECT width_bucket(p_slice - 1, p_canary_ends) + 1
$$;

-- Lists the hosts that have failed for good, each with its play. A slice that still has a run may yet succeed in a retry.
CREATE OR REPLACE FUNCTION troupe_failed_hosts(p_job bigint) RETURNS TABLE (host text, play text) LANGUAGE sql STABLE AS $$
    SELECT host, play FROM host_result WHERE job_id = p_job AND result IN ('failed', 'unreachable')
        AND slice NOT IN (SELECT slice FROM run WHERE job_id = p_job AND finished_at IS NULL)
$$;

-- Handles the last attempt r of a slice, which has failed. The job ends, unless the failure is within its budget.
-- The budget covers only hosts that failed by themselves. It does not cover a run that failed as a whole, or a playbook
-- that stopped itself, as with any_errors_fatal, because plain Ansible would then run no further host either.
CREATE OR REPLACE FUNCTION troupe_fail_rollout_slice(j anyelement, r record, p_message text, p_playbook_stopped boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    wave integer := troupe_wave_of(r.slice, j.canary_ends);
    failures bigint := (SELECT count(*) FROM troupe_failed_hosts(j.id));
    cause text;
BEGIN
    IF j.ending IS NOT NULL THEN
        RETURN;
    ELSIF wave <= cardinality(j.canary_ends) THEN
        cause := format('canary wave %s', wave);
    ELSIF j.max_failed_hosts = 0 OR r.reason NOT IN ('TaskFailed', 'HostUnreachable') THEN
        cause := format('slice %s', r.slice);
    ELSIF p_playbook_stopped THEN
        cause := format('the playbook stopped in slice %s, whatever maxFailedHosts allows', r.slice);
    ELSIF EXISTS (SELECT FROM host_result WHERE job_id = j.id AND slice = r.slice AND result NOT IN ('ok', 'failed', 'unreachable')) THEN
        cause := format('slice %s left hosts unfinished', r.slice);
    ELSIF failures > j.max_failed_hosts THEN
        cause := format('%s hosts failed, and maxFailedHosts allows %s; slice %s', failures, j.max_failed_hosts, r.slice);
    ELSE
        PERFORM troupe_add_output_line(j.id, format('Failed hosts so far: %s. maxFailedHosts allows %s.', failures, j.max_failed_hosts),
                                       r.slice, r.attempt);
        RETURN;
    END IF;
    UPDATE job SET ending = 'Failed', reason = r.reason, message = cause || ': ' || p_message WHERE id = j.id;
END $$;

-- Fails a job that has run all its slices, if some of them failed within its budget.
CREATE OR REPLACE FUNCTION troupe_fail_finished_rollout(j anyelement) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    failures bigint := (SELECT count(*) FROM troupe_failed_hosts(j.id));
    first host_result;
BEGIN
    SELECT * INTO first FROM host_result WHERE job_id = j.id AND result IN ('failed', 'unreachable')
    ORDER BY result, slice, host LIMIT 1;
    IF EXISTS (SELECT FROM run WHERE job_id = j.id GROUP BY slice HAVING NOT bool_or(state = 'Succeeded')) THEN
        UPDATE job SET ending = 'Failed', reason = CASE WHEN first.result = 'failed' THEN 'TaskFailed' ELSE 'HostUnreachable' END,
            message = format('all slices ran, and %s of %s hosts failed (maxFailedHosts allows %s); ', failures, j.hosts_total, j.max_failed_hosts)
                || CASE WHEN first.result = 'failed' THEN format('task ''%s'' failed on %s', first.task, first.host)
                        ELSE format('host %s is unreachable', first.host) END
                || coalesce(': ' || first.message, '')
        WHERE id = j.id;
    END IF;
END $$;

-- Starts the interval after a canary wave that has succeeded, and after the last one also the pause.
CREATE OR REPLACE FUNCTION troupe_end_canary_wave(j anyelement, r record) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    wave integer := troupe_wave_of(r.slice, j.canary_ends);
    seconds integer := j.rollout -> 'interval_seconds';
    pauses boolean := wave = cardinality(j.canary_ends) AND (j.rollout -> 'pauses')::boolean;
BEGIN
    UPDATE job SET next_wave_at = CASE WHEN seconds > 0 THEN now() + make_interval(secs => seconds) END,
        paused_at = CASE WHEN pauses THEN now() END
    WHERE id = j.id;
    PERFORM troupe_add_output_line(j.id, format('Canary wave %s of %s has succeeded.', wave, cardinality(j.canary_ends)) || CASE
        WHEN pauses THEN ' The rollout is paused.' WHEN seconds > 0 THEN format(' The next wave follows in %s s.', seconds) ELSE '' END,
        r.slice, r.attempt);
END $$;

-- Is called after each run r of a rollout has ended, and has been given its retry or its slices.
CREATE OR REPLACE FUNCTION troupe_update_rollout(r record) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    j job;
    next_slice integer := (SELECT min(slice) FROM run WHERE job_id = r.job_id AND finished_at IS NULL);
BEGIN
    SELECT * INTO j FROM job WHERE id = r.job_id;
    IF j.ending IS NOT NULL THEN
        RETURN;
    ELSIF r.slice = 0 THEN
        PERFORM troupe_plan_rollout(j.id) WHERE r.state = 'Succeeded';
    ELSIF next_slice IS NULL THEN
        PERFORM troupe_fail_finished_rollout(j);
    ELSIF j.abort_message IS NULL AND troupe_wave_of(next_slice, j.canary_ends) > troupe_wave_of(r.slice, j.canary_ends) THEN
        PERFORM troupe_end_canary_wave(j, r);
    END IF;
END $$;

-- Adds the pause and the interval to what troupe_find_blocker has found. The pause comes before every other blocker, so that
-- a person is asked while the job waits for something else too, such as a maintenance window.
CREATE OR REPLACE FUNCTION troupe_find_rollout_blocker(INOUT j anyelement) LANGUAGE plpgsql AS $$
BEGIN
    IF j.paused_at IS NOT NULL AND j.continued_at IS NULL THEN
        j.blocker := 'RolloutPaused';
    ELSIF j.blocker IS NULL AND j.next_wave_at > now() THEN
        j.blocker := 'WaitingForNextWave';
        j.wake_at := least(j.wake_at, j.next_wave_at);
    END IF;
END $$;

-- Ends the pause that began at p_paused_at, which status shows in whole seconds. Nobody can know that time in advance, so a
-- request that is made too early, or is copied from another Job, changes nothing.
CREATE OR REPLACE FUNCTION troupe_continue_rollout(p_job bigint, p_paused_at timestamptz, p_by text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM troupe_lock_job(p_job);
    UPDATE job SET continued_at = now()
    WHERE id = p_job AND date_trunc('second', paused_at) = p_paused_at AND continued_at IS NULL AND ending IS NULL;
    IF FOUND THEN
        PERFORM troupe_add_output_line(p_job, concat('The rollout was continued', ' by ' || p_by, '.'));
        PERFORM troupe_advance(p_job);
    END IF;
END $$;

-- Returns a `RolloutRow` (../rollouts.py). Only slices that have ended count, so that status is not written for each host.
CREATE OR REPLACE FUNCTION troupe_describe_rollout(j anyelement) RETURNS json LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        WITH slices AS (
            SELECT slice, bool_or(started_at IS NOT NULL) AS has_started, bool_and(finished_at IS NOT NULL) AS has_ended
            FROM run WHERE job_id = j.id GROUP BY slice
        ), waves AS (
            SELECT troupe_wave_of(slice, j.canary_ends) AS number, count(*) AS hosts,
                count(*) FILTER (WHERE has_ended AND result = 'ok') AS ok,
                count(*) FILTER (WHERE has_ended AND result IN ('failed', 'unreachable')) AS failed,
                bool_or(has_started) IS TRUE AS has_started, bool_and(has_ended IS NOT FALSE) AS has_ended
            FROM host_result LEFT JOIN slices USING (slice) WHERE job_id = j.id AND slice > 0 GROUP BY 1
        )
        SELECT json_build_object(
            'waves', coalesce(json_agg(waves ORDER BY number), '[]'), 'canary_waves', cardinality(j.canary_ends),
            'max_failed_hosts', j.max_failed_hosts, 'next_wave_at', j.next_wave_at, 'paused_at', j.paused_at, 'continued_at', j.continued_at)
        FROM waves);
END $$;
