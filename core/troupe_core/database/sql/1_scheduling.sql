-- Decides what a job does next. Every transition ends by calling troupe_advance.
--
-- Locks are taken in one order, so transitions cannot deadlock: replica, the scheduler, job, feed, run.
-- Whoever touches more than one job holds the scheduler; that includes every job with named locks.

CREATE OR REPLACE FUNCTION troupe_epoch() RETURNS text LANGUAGE sql STABLE AS $$
    SELECT concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), 'job'::regclass::oid, pg_relation_filenode('job'))
$$;

CREATE OR REPLACE FUNCTION troupe_take_scheduler() RETURNS void LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock(hashtext('troupe.scheduler'))
$$;

CREATE OR REPLACE FUNCTION troupe_take_job(p_job bigint) RETURNS job LANGUAGE plpgsql AS $$
DECLARE
    j job;
BEGIN
    IF (SELECT locks <> '{}' FROM job WHERE id = p_job) THEN
        PERFORM troupe_take_scheduler();
    END IF;
    SELECT * INTO j FROM job WHERE id = p_job FOR NO KEY UPDATE;
    PERFORM FROM feed WHERE job_id = p_job FOR UPDATE;
    RETURN j;
END $$;

CREATE OR REPLACE FUNCTION troupe_changed(p_job bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE feed SET version = version + 1, filed = false WHERE job_id = p_job;
    PERFORM pg_notify('troupe', concat('job ', namespace, '/', name)) FROM job WHERE id = p_job;
END $$;

-- Adds a line of Troupe's own to a job's output.
CREATE OR REPLACE FUNCTION troupe_say(p_job bigint, p_line text, p_slice integer DEFAULT NULL, p_attempt integer DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    WITH next AS (UPDATE feed SET last_event = last_event + 1, filed = false WHERE job_id = p_job RETURNING last_event)
    INSERT INTO event (job_id, number, at, slice, attempt, kind, stdout)
    SELECT p_job, last_event, now(), p_slice, p_attempt, 'troupe', p_line || E'\n' FROM next
$$;

-- The request that stands before one of this job's, a holder's if there is one. All queues share one order,
-- and a job takes its locks all at once, so waiting cannot form a cycle.
CREATE OR REPLACE FUNCTION troupe_lock_obstacle(p_job bigint) RETURNS lock_request LANGUAGE plpgsql STABLE AS $$
DECLARE
    obstacle lock_request;
BEGIN
    SELECT head.* INTO obstacle FROM lock_request own, LATERAL (
        SELECT * FROM lock_request WHERE namespace = own.namespace AND name = own.name
        ORDER BY held DESC, priority DESC, job_id LIMIT 1
    ) head
    WHERE own.job_id = p_job AND head.job_id <> p_job ORDER BY head.held DESC, head.name LIMIT 1;
    RETURN obstacle;
END $$;

-- Joins or leaves the queues of the job's locks, and says whether it now holds them.
CREATE OR REPLACE FUNCTION troupe_request_locks(j job, p_wanted boolean) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    granted boolean := false;
    waiter record;
BEGIN
    IF p_wanted THEN
        IF EXISTS (SELECT FROM lock_request WHERE job_id = j.id AND held) THEN
            RETURN true;
        END IF;
        INSERT INTO lock_request (job_id, namespace, name, priority)
        SELECT j.id, j.namespace, unnest(j.locks), j.priority
        ON CONFLICT (job_id, name) DO UPDATE SET priority = excluded.priority WHERE lock_request.priority <> excluded.priority;
        granted := (troupe_lock_obstacle(j.id)).job_id IS NULL;
        UPDATE lock_request SET held = true WHERE job_id = j.id AND granted;
    ELSE
        DELETE FROM lock_request WHERE job_id = j.id;
    END IF;
    -- Only the front of each queue is told of a new holder at once; the operator catches up on the rest.
    FOR waiter IN
        SELECT DISTINCT front.job_id FROM unnest(j.locks) AS own (name), LATERAL (
            SELECT job_id, held FROM lock_request WHERE namespace = j.namespace AND name = own.name
            ORDER BY held DESC, priority DESC, job_id LIMIT 12
        ) front WHERE front.job_id <> j.id AND NOT front.held
    LOOP
        IF (troupe_lock_obstacle(waiter.job_id)).job_id IS NULL THEN
            PERFORM troupe_advance(waiter.job_id);
        ELSIF granted THEN
            PERFORM troupe_changed(waiter.job_id);
        END IF;
    END LOOP;
    RETURN granted;
END $$;

-- Makes ready as many waiting runs as `parallel` leaves room for. A retry keeps its slice's place while it backs off.
CREATE OR REPLACE FUNCTION troupe_release_runs(j job, OUT ready boolean, OUT next_due timestamptz) LANGUAGE plpgsql AS $$
DECLARE
    next record;
    follows_another boolean := false;
BEGIN
    ready := false;
    FOR next IN
        SELECT id, state, priority, not_before, scope FROM run WHERE job_id = j.id AND finished_at IS NULL ORDER BY slice LIMIT j.parallel
    LOOP
        EXIT WHEN follows_another AND (next.scope -> 'waits')::boolean;
        follows_another := true;
        CONTINUE WHEN next.state = 'running';
        IF next.not_before > now() THEN
            next_due := least(next_due, next.not_before);
            CONTINUE;
        END IF;
        ready := true;
        IF next.state = 'blocked' OR next.priority <> j.priority THEN
            UPDATE run SET state = 'ready', runner_id = j.runner_id, memory = j.memory, disk = j.disk, priority = j.priority,
                created_at = j.created_at
            WHERE id = next.id;
            PERFORM pg_notify('troupe', 'ready ' || j.runner_id);
        END IF;
    END LOOP;
END $$;

-- The steps of troupe_advance. Each takes the job's row and returns it changed. They say anyelement for its type, since a
-- function that names a table's would keep an older dump from being restored.

-- Step 1. A run that is in progress reports its own abort or timeout, with its results; only waiting ones end here.
-- A failure has been decided before, by troupe_end_run or troupe_refuse.
CREATE OR REPLACE FUNCTION troupe_decide_ending(INOUT j anyelement, p_running boolean, p_waiting boolean) LANGUAGE plpgsql AS $$
BEGIN
    IF j.ending IS NOT NULL THEN
        RETURN;
    ELSIF p_waiting AND j.abort_message IS NOT NULL THEN
        SELECT 'Aborted', 'Aborted', j.abort_message INTO j.ending, j.reason, j.message;
    ELSIF p_waiting AND j.started_at + j.timeout <= now() THEN
        SELECT 'Failed', 'TimedOut', format('did not finish within %s seconds (timeoutSeconds)', extract(epoch FROM j.timeout)::integer)
        INTO j.ending, j.reason, j.message;
    ELSIF NOT p_waiting AND NOT p_running THEN
        j.ending := 'Succeeded';
    END IF;
END $$;

-- Step 2, with an ending. No further run starts, but the job is final only when the last has stopped, so that its output is whole.
CREATE OR REPLACE FUNCTION troupe_wind_down(INOUT j anyelement, p_running boolean) LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM run WHERE job_id = j.id AND finished_at IS NULL AND state <> 'running';
    IF NOT p_running AND j.finished_at IS NULL THEN
        j.finished_at := now();
        PERFORM troupe_settle_job(j.id, j.ending);
        PERFORM troupe_notice_job(j);
    END IF;
END $$;

-- Step 2, without one. It comes before the locks, since a job that could not start must not hold up their queues.
CREATE OR REPLACE FUNCTION troupe_find_blocker(INOUT j anyelement) LANGUAGE plpgsql AS $$
BEGIN
    SELECT CASE WHEN j.suspended THEN 'Suspended' WHEN gone THEN 'RunnerMissing'
                WHEN suspended THEN 'RunnerSuspended' WHEN NOT approved THEN 'RunnerNotApproved' END
    INTO j.blocker FROM runner WHERE id = j.runner_id;
END $$;

-- Step 3. A job keeps its locks from its start to its end, and beyond that while a lost run may still be alive.
CREATE OR REPLACE FUNCTION troupe_settle_locks(INOUT j anyelement) LANGUAGE plpgsql AS $$
DECLARE
    wanted boolean := j.finished_at IS NULL AND j.queued_at IS NOT NULL AND (j.started_at IS NOT NULL OR j.blocker IS NULL);
BEGIN
    IF j.finished_at IS NOT NULL AND j.fenced_until > now() THEN
        j.wake_at := j.fenced_until;
    ELSIF NOT troupe_request_locks(j, wanted) AND j.ending IS NULL AND j.queued_at IS NOT NULL THEN
        j.blocker := coalesce(j.blocker, 'WaitingForLock');
    END IF;
END $$;

-- Step 5. A final job holds no secret. The queue clock runs only while the job has not started and lacks nothing but a slot.
CREATE OR REPLACE FUNCTION troupe_store_decision(j anyelement, p_ready boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE job SET
        ending = j.ending, reason = j.reason, message = j.message, blocker = j.blocker, wake_at = j.wake_at,
        finished_at = j.finished_at,
        spec = CASE WHEN j.finished_at IS NULL THEN spec END,
        sealed = CASE WHEN j.finished_at IS NULL THEN sealed END,
        slot_wait_since = CASE WHEN p_ready AND started_at IS NULL THEN coalesce(slot_wait_since, now() - slot_waited) END,
        slot_waited = coalesce(now() - slot_wait_since, slot_waited)
    WHERE id = j.id;
    PERFORM troupe_changed(j.id);
END $$;

-- Works out everything anew from the job's runs, so it does not matter which transition calls it, or how often.
CREATE OR REPLACE FUNCTION troupe_advance(p_job bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    j job := troupe_take_job(p_job);
    running boolean := EXISTS (SELECT FROM run WHERE job_id = p_job AND state = 'running');
    waiting boolean := j.queued_at IS NULL
        OR EXISTS (SELECT FROM run WHERE job_id = p_job AND finished_at IS NULL AND state <> 'running');
    ready boolean := false;
BEGIN
    j.blocker := NULL;
    j.wake_at := NULL;
    j := troupe_decide_ending(j, running, waiting);
    IF j.ending IS NOT NULL THEN
        j := troupe_wind_down(j, running);
    ELSIF j.queued_at IS NOT NULL THEN
        j := troupe_find_blocker(j);
    END IF;
    IF j.locks <> '{}' THEN
        j := troupe_settle_locks(j);
    END IF;

    -- Step 4. A claim looks only at whether a run is ready, so all that holds one back is decided here.
    IF j.blocker IS NOT NULL THEN
        UPDATE run SET state = 'blocked' WHERE job_id = p_job AND state = 'ready';
    ELSIF j.ending IS NULL AND j.queued_at IS NOT NULL THEN
        SELECT * INTO ready, j.wake_at FROM troupe_release_runs(j);
        j.blocker := CASE WHEN j.wake_at IS NOT NULL AND NOT ready AND NOT running THEN 'RetryBackoff' END;
    END IF;
    IF j.ending IS NULL AND waiting THEN
        j.wake_at := least(j.wake_at, j.started_at + j.timeout);  -- No RTE watches the timeout of a run that waits.
    END IF;
    PERFORM troupe_store_decision(j, ready);
END $$;

-- Sends a job that has not started back to admission. The caller holds it, and advances it.
CREATE OR REPLACE FUNCTION troupe_unqueue(p_job bigint) RETURNS void LANGUAGE sql AS $$
    DELETE FROM run WHERE job_id = p_job;
    UPDATE job SET queued_at = NULL, runner_id = NULL, spec = NULL, sealed = NULL WHERE id = p_job;
    SELECT pg_notify('troupe', concat('admit ', namespace, '/', name)) FROM job WHERE id = p_job;
$$;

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

-- Ends a run that is in progress, and in the same transaction creates what follows from it: slices or a retry.
-- p_alive_until is for a run whose processes nobody saw die.
CREATE OR REPLACE FUNCTION troupe_end_run(
    p_run uuid, p_ending text, p_reason text, p_message text, p_alive_until timestamptz DEFAULT NULL,
    p_remaining text[] DEFAULT NULL, p_outputs text DEFAULT NULL, p_outputs_if_retried text DEFAULT NULL,
    p_hosts_known boolean DEFAULT false, p_slices jsonb DEFAULT NULL
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    j job := troupe_take_job((SELECT job_id FROM run WHERE id = p_run));
    r run;
    retried boolean;
    pause interval;
BEGIN
    SELECT * INTO r FROM run WHERE id = p_run AND state = 'running' FOR UPDATE;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    PERFORM troupe_lose_results(j.id, r.slice, r.attempt) WHERE p_reason = 'LedgerLost';
    PERFORM troupe_settle_run(p_run, p_hosts_known) WHERE p_reason <> 'LedgerLost' AND p_ending <> 'Succeeded';
    IF r.listed THEN
        p_remaining := ARRAY(SELECT host FROM host_result WHERE job_id = j.id AND slice = r.slice AND result <> 'ok' ORDER BY host);
        -- What follows from this run needs what it has handed on.
        UPDATE job SET protocol = 2 WHERE id = j.id AND protocol < 2 AND (max_retries > 0 OR p_slices IS NOT NULL);
    END IF;
    IF j.abort_message IS NOT NULL AND p_ending IN ('Aborted', 'Abandoned') THEN
        SELECT 'Aborted', 'Aborted', j.abort_message INTO p_ending, p_reason, p_message;
    END IF;
    retried := j.ending IS NULL AND j.abort_message IS NULL AND p_ending = ANY (j.retry_on) AND r.attempt <= j.max_retries
        AND p_reason NOT IN ('TimedOut', 'NotSliceable', 'Incomplete', 'LedgerLost', 'PreviewOutdated', 'HostNotMatched')
        AND p_remaining IS DISTINCT FROM '{}';
    -- A run that is cut off brings no outputs with its result, and keeps those that came with its progress.
    UPDATE run SET state = p_ending, reason = p_reason, finished_at = now(),
        outputs = CASE WHEN retried THEN p_outputs_if_retried ELSE coalesce(p_outputs, outputs) END,
        retried_outputs = CASE WHEN retried THEN coalesce(p_outputs, outputs) END
    WHERE id = p_run;

    IF retried THEN
        pause := greatest(least(j.backoff * 2 ^ least(r.attempt - 1, 12), '1 hour'), p_alive_until - now());
        INSERT INTO run (job_id, slice, attempt, hosts, scope, not_before)
        VALUES (j.id, r.slice, r.attempt + 1, coalesce(p_remaining, r.hosts), r.scope, now() + pause);
        PERFORM troupe_say(j.id, format('Attempt %s ended %s: %s. Attempt %s follows in %s s.',
            r.attempt, p_ending, p_message, r.attempt + 1, ceil(extract(epoch FROM pause))), r.slice, r.attempt);
    ELSIF p_ending <> 'Succeeded' THEN
        UPDATE job SET ending = p_ending, reason = p_reason,
            message = CASE WHEN r.slice > 0 AND p_ending <> 'Aborted' THEN format('slice %s: ', r.slice) ELSE '' END || p_message
        WHERE id = j.id AND ending IS NULL;
    ELSIF j.slice_size IS NOT NULL AND r.slice = 0 THEN
        PERFORM troupe_create_slices(j.id, coalesce(p_slices, (
            -- Protocol 1 only lists the hosts.
            SELECT coalesce(jsonb_agg(jsonb_build_object('hosts', hosts) ORDER BY number), '[]') FROM (
                SELECT (place - 1) / j.slice_size AS number, array_agg(host ORDER BY place) AS hosts
                FROM unnest(p_remaining) WITH ORDINALITY AS listed (host, place) GROUP BY 1
            ) cut
        )));
    ELSIF NOT EXISTS (SELECT FROM learned WHERE job_id = j.id AND slice = -2) THEN
        -- With `changesFrom` they stay, or a later rerun would not know that this slice has run the pending handlers.
        DELETE FROM learned WHERE job_id = j.id AND slice = r.slice;
    END IF;
    IF p_ending = 'Succeeded' AND r.attempt > 1 THEN
        UPDATE run SET retried_outputs = NULL WHERE job_id = j.id AND slice = r.slice;
    END IF;
    UPDATE job SET fenced_until = greatest(fenced_until, p_alive_until) WHERE id = j.id AND p_alive_until IS NOT NULL;
    PERFORM troupe_advance(j.id);
END $$;

CREATE OR REPLACE FUNCTION troupe_abandon(p_run uuid, p_reason text, p_cause text, p_alive_until timestamptz DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    SELECT troupe_end_run(p_run, 'Abandoned', p_reason, p_cause || '; check the hosts before running it again', p_alive_until);
    UPDATE run SET awaited = true WHERE id = p_run AND finished_at = now();
$$;
