-- Decides what a job does next: whether it ends, what blocks it, and which of its runs a replica may claim.
--
-- A run is one attempt at a job, or at one slice (a share of its hosts). Every change to a job ends by calling
-- troupe_advance. The column `ending` holds the final phase that a job will have once none of its runs is in progress.
--
-- To avoid deadlocks, every function locks in this order: replica, the scheduler lock, job, feed, run.
-- A transaction must hold the scheduler lock before it changes more than one job. A job with named locks (spec.locks)
-- always needs it, because releasing a named lock wakes other jobs.

CREATE OR REPLACE FUNCTION troupe_lock_scheduler() RETURNS void LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock(hashtext('troupe.scheduler'))
$$;

-- Locks a job and its `feed` row, which holds its output and status counters. Returns the job's row.
CREATE OR REPLACE FUNCTION troupe_lock_job(p_job bigint) RETURNS record LANGUAGE plpgsql AS $$
DECLARE
    j job;
BEGIN
    IF (SELECT locks <> '{}' FROM job WHERE id = p_job) THEN
        PERFORM troupe_lock_scheduler();
    END IF;
    SELECT * INTO j FROM job WHERE id = p_job FOR NO KEY UPDATE;
    PERFORM FROM feed WHERE job_id = p_job FOR UPDATE;
    RETURN j;
END $$;

-- Marks a job's status and its archived record as out of date, and wakes the operator to write them again.
CREATE OR REPLACE FUNCTION troupe_mark_job_changed(p_job bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE feed SET version = version + 1, filed = false WHERE job_id = p_job;
    PERFORM pg_notify('troupe', concat('job ', namespace, '/', name)) FROM job WHERE id = p_job;
END $$;

-- Adds a line from Troupe itself, rather than from Ansible, to a job's output.
CREATE OR REPLACE FUNCTION troupe_add_output_line(p_job bigint, p_line text, p_slice integer DEFAULT NULL, p_attempt integer DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    WITH next AS (UPDATE feed SET last_event = last_event + 1, filed = false WHERE job_id = p_job RETURNING last_event)
    INSERT INTO event (job_id, number, at, slice, attempt, kind, stdout)
    SELECT p_job, last_event, now(), p_slice, p_attempt, 'troupe', p_line || E'\n' FROM next
$$;

-- Returns another job's request that is ahead of this job in the queue of a named lock, preferring one that holds the lock.
-- All queues have the same order, and a job gets all of its locks at once, so jobs cannot wait for each other in a cycle.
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

-- Adds the job to the queues of its named locks, or removes it from them. Returns whether the job now holds the locks.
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
    -- A queue can be long, so only the jobs at its front are updated here. The operator refreshes the others' status on a timer.
    FOR waiter IN
        SELECT DISTINCT front.job_id FROM unnest(j.locks) AS own (name), LATERAL (
            SELECT job_id, held FROM lock_request WHERE namespace = j.namespace AND name = own.name
            ORDER BY held DESC, priority DESC, job_id LIMIT 12
        ) front WHERE front.job_id <> j.id AND NOT front.held
    LOOP
        IF (troupe_lock_obstacle(waiter.job_id)).job_id IS NULL THEN
            PERFORM troupe_advance(waiter.job_id);
        ELSIF granted THEN
            PERFORM troupe_mark_job_changed(waiter.job_id);
        END IF;
    END LOOP;
    RETURN granted;
END $$;

-- The six steps of troupe_advance follow. Their parameter j is the job's row. ../migrate.py says why its type is anyelement.

-- Step 1 decides whether the job ends. An abort or a timeout ends it here only if a run is still waiting, because a run in
-- progress reports its own abort or timeout along with its results. Failures are set by troupe_end_run and troupe_refuse_job.
CREATE OR REPLACE FUNCTION troupe_decide_final_phase(INOUT j anyelement, p_running boolean, p_waiting boolean) LANGUAGE plpgsql AS $$
BEGIN
    IF j.ending IS NOT NULL THEN
        RETURN;
    ELSIF p_waiting AND j.abort_message IS NOT NULL THEN
        SELECT 'Aborted', 'Aborted', j.abort_message INTO j.ending, j.reason, j.message;
    ELSIF j.started_at IS NULL AND j.start_deadline <= now() THEN
        SELECT 'Failed', 'StartTimeMissed', concat(
            format('did not start within %s seconds of its startAt (startingDeadlineSeconds)', extract(epoch FROM j.start_deadline - j.start_at)::bigint),
            '; the MaintenanceWindow ' || quote_literal(j.hold ->> 'window') || ' held it')
        INTO j.ending, j.reason, j.message;
    ELSIF p_waiting AND j.started_at + j.timeout + j.paused_for <= now() THEN
        SELECT 'Failed', 'TimedOut', format('did not finish within %s seconds (timeoutSeconds)', extract(epoch FROM j.timeout)::integer)
        INTO j.ending, j.reason, j.message;
    ELSIF NOT p_waiting AND NOT p_running THEN
        j.ending := 'Succeeded';
    END IF;
END $$;

-- Step 2, for a job that ends, deletes its waiting runs. The job becomes final only when its last run has stopped, so that
-- a final job's output is complete.
CREATE OR REPLACE FUNCTION troupe_finish_job_if_idle(INOUT j anyelement, p_running boolean) LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM run WHERE job_id = j.id AND finished_at IS NULL AND state <> 'running';
    IF NOT p_running AND j.finished_at IS NULL THEN
        j.finished_at := now();
        PERFORM troupe_finalize_host_results(j.id, j.ending);
        PERFORM troupe_queue_job_notification(j);
    END IF;
END $$;

-- Step 2, for a job that continues, finds what keeps it from running. This comes before the named locks, so that a job
-- which cannot start does not hold up their queues.
CREATE OR REPLACE FUNCTION troupe_find_blocker(INOUT j anyelement) LANGUAGE plpgsql AS $$
BEGIN
    SELECT CASE WHEN j.suspended THEN 'Suspended' WHEN gone THEN 'RunnerMissing'
                WHEN suspended THEN 'RunnerSuspended' WHEN NOT approved THEN 'RunnerNotApproved' END
    INTO j.blocker FROM runner WHERE id = j.runner_id;
END $$;

-- Step 3 requests or releases the named locks. A job keeps them from its start to its end. If contact with one of its runs
-- was lost, the job keeps them until `fenced_until`, when that run's processes are certain to be dead.
CREATE OR REPLACE FUNCTION troupe_update_locks(INOUT j anyelement) LANGUAGE plpgsql AS $$
DECLARE
    wanted boolean := j.finished_at IS NULL AND j.queued_at IS NOT NULL AND (j.started_at IS NOT NULL OR j.blocker IS NULL);
BEGIN
    IF j.started_at IS NULL AND (j.hold IS NOT NULL OR j.reason = 'StartTimeMissed') THEN
        PERFORM troupe_drop_held_lock_requests(j);
    END IF;
    IF j.finished_at IS NOT NULL AND j.fenced_until > now() THEN
        j.wake_at := j.fenced_until;
    ELSIF NOT troupe_request_locks(j, wanted) AND j.ending IS NULL AND j.queued_at IS NOT NULL THEN
        j.blocker := coalesce(j.blocker, 'WaitingForLock');
    END IF;
END $$;

-- Step 4 marks as many waiting runs ready as `slices.parallel` allows. A retry that is backing off still counts towards
-- that limit. `next_due` is when the earliest backoff ends.
CREATE OR REPLACE FUNCTION troupe_mark_runs_ready(j anyelement, OUT ready boolean, OUT next_due timestamptz) LANGUAGE plpgsql AS $$
DECLARE
    next record;
    follows_another boolean := false;
BEGIN
    ready := false;
    FOR next IN
        SELECT id, state, priority, not_before, scope FROM run WHERE job_id = j.id AND finished_at IS NULL ORDER BY slice LIMIT j.parallel
    LOOP
        EXIT WHEN follows_another AND (next.scope -> 'waits')::boolean;  -- This slice must wait for all earlier slices.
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

-- Step 5, for a job with a waiting run, sets when its clocks stop and when it must be advanced again. They stop while the job
-- waits only for a time or for a person. No replica enforces the timeout of a waiting run, so that needs a timer too.
CREATE OR REPLACE FUNCTION troupe_set_timers(INOUT j anyelement, p_running boolean) LANGUAGE plpgsql AS $$
BEGIN
    j.wake_at := least(j.wake_at, j.not_after);
    IF NOT p_running AND (j.hold IS NOT NULL OR j.blocker = 'RolloutPaused') THEN
        j.paused_since := now();
    ELSE
        j.paused_since := CASE WHEN NOT p_running THEN j.not_after END;
        j.wake_at := least(j.wake_at, j.started_at + j.timeout + j.paused_for);
    END IF;
END $$;

-- Step 6 stores the result. A final job's spec and encrypted inputs are erased, because they may hold secrets.
-- The time that counts towards RTE_QUEUE_MINUTES grows only while the job has not started and lacks nothing but a free slot.
-- A job that is no longer held counts as queued from now, so that the metrics do not take its hold for a wait in the queue.
CREATE OR REPLACE FUNCTION troupe_store_decision(j anyelement, p_ready boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE job SET
        ending = j.ending, reason = j.reason, message = j.message, blocker = j.blocker, wake_at = j.wake_at,
        finished_at = j.finished_at, hold = j.hold, not_after = j.not_after, paused_since = j.paused_since, paused_for = j.paused_for,
        queued_at = CASE WHEN hold IS NOT NULL AND j.hold IS NULL AND j.ending IS NULL AND started_at IS NULL AND queued_at IS NOT NULL
                         THEN now() ELSE queued_at END,
        spec = CASE WHEN j.finished_at IS NULL THEN spec END,
        sealed = CASE WHEN j.finished_at IS NULL THEN sealed END,
        window_labels = CASE WHEN j.finished_at IS NULL THEN window_labels END,
        slot_wait_since = CASE WHEN p_ready AND started_at IS NULL THEN coalesce(j.slot_wait_since, now() - slot_waited) END,
        slot_waited = coalesce(now() - j.slot_wait_since, slot_waited)
    WHERE id = j.id;
    PERFORM troupe_mark_job_changed(j.id);
END $$;

-- Recomputes the job's whole state from its runs, so it does not matter who calls this function, or how often.
CREATE OR REPLACE FUNCTION troupe_advance(p_job bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    j job := troupe_lock_job(p_job);
    running boolean := EXISTS (SELECT FROM run WHERE job_id = p_job AND state = 'running');
    waiting boolean := j.queued_at IS NULL
        OR EXISTS (SELECT FROM run WHERE job_id = p_job AND finished_at IS NULL AND state <> 'running');
    ready boolean := false;
BEGIN
    IF j.paused_since < now() THEN
        j := troupe_deduct_pause(j);
    END IF;
    j := troupe_decide_final_phase(j, running, waiting);
    j.blocker := NULL;
    j.hold := NULL;
    j.wake_at := NULL;
    j.not_after := NULL;
    j.paused_since := NULL;
    IF j.ending IS NOT NULL THEN
        j := troupe_finish_job_if_idle(j, running);
    ELSIF j.queued_at IS NOT NULL THEN
        j := troupe_find_blocker(j);
        IF waiting THEN
            j := troupe_find_hold(j);
        END IF;
        IF j.rollout IS NOT NULL THEN
            j := troupe_find_rollout_blocker(j);
        END IF;
    END IF;
    IF j.locks <> '{}' THEN
        j := troupe_update_locks(j);
    END IF;

    -- A claim checks only that a run is ready and may start at this time, so all else that can hold it back is decided here.
    IF j.blocker IS NOT NULL THEN
        UPDATE run SET state = 'blocked' WHERE job_id = p_job AND state = 'ready';
    ELSIF j.ending IS NULL AND j.queued_at IS NOT NULL THEN
        SELECT * INTO ready, j.wake_at FROM troupe_mark_runs_ready(j);
        j.blocker := CASE WHEN j.wake_at IS NOT NULL AND NOT ready AND NOT running THEN 'RetryBackoff' END;
    END IF;
    IF j.ending IS NULL AND waiting THEN
        j := troupe_set_timers(j, running);
    END IF;
    PERFORM troupe_store_decision(j, ready);
END $$;

-- Sends a job that has not started back to the operator's admission. The caller must lock the job first and advance it afterwards.
CREATE OR REPLACE FUNCTION troupe_unqueue(p_job bigint) RETURNS void LANGUAGE sql AS $$
    DELETE FROM run WHERE job_id = p_job;
    UPDATE job SET queued_at = NULL, runner_id = NULL, spec = NULL, sealed = NULL WHERE id = p_job;
    SELECT pg_notify('troupe', concat('admit ', namespace, '/', name)) FROM job WHERE id = p_job;
$$;
