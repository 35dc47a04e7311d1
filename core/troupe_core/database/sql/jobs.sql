-- The changes that the operator makes to jobs: it records a Job, submits it to a runner's queue, updates it and aborts it.
-- A change that affects scheduling ends with troupe_advance (scheduling.sql), which decides what the job does next.

-- Makes sure that a Job has a row, and returns its id. p_about is the JSON that the archive keeps of the resource.
CREATE OR REPLACE FUNCTION troupe_record_job(
    p_uid uuid, p_namespace text, p_name text, p_created_at timestamptz, p_locks text[], p_cron_job text DEFAULT NULL,
    p_created_by text DEFAULT NULL, p_launch text DEFAULT NULL, p_about text DEFAULT NULL, p_labels jsonb DEFAULT '{}',
    p_template text DEFAULT NULL, p_mode text DEFAULT NULL
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    recorded bigint;
BEGIN
    WITH created AS (
        INSERT INTO job (uid, namespace, name, created_at, locks, cron_job, created_by, launch, about, labels, template, mode)
        VALUES (p_uid, p_namespace, p_name, p_created_at, p_locks, p_cron_job, p_created_by, p_launch, p_about, p_labels, p_template, p_mode)
        ON CONFLICT DO NOTHING RETURNING id
    ) INSERT INTO feed (job_id) SELECT id FROM created;
    SELECT id INTO recorded FROM job WHERE uid = p_uid;
    IF NOT FOUND AND p_launch IS NOT NULL THEN
        -- The Launch's step already has a job of this name. This second one is recorded without its Launch, which makes
        -- admission refuse it, so that a step never runs twice.
        RETURN troupe_record_job(p_uid, p_namespace, p_name, p_created_at, p_locks, p_cron_job, p_created_by, NULL,
                                 p_about, p_labels, p_template, p_mode);
    END IF;
    -- The Job's labels may have changed, or an earlier release may have stored the row without these columns.
    -- A window may select the new labels, so a queued job becomes due.
    UPDATE job SET about = p_about, labels = p_labels, template = p_template, mode = p_mode,
        wake_at = CASE WHEN labels <> p_labels AND queued_at IS NOT NULL AND finished_at IS NULL THEN now() ELSE wake_at END
    WHERE id = recorded AND p_about IS NOT NULL AND about IS DISTINCT FROM p_about AND mode IS DISTINCT FROM 'purged';
    IF FOUND THEN
        UPDATE feed SET filed = false WHERE job_id = recorded AND filed;
    END IF;
    RETURN recorded;
END $$;

-- Stores what a job is waiting for before it can be queued, such as a missing Secret.
CREATE OR REPLACE FUNCTION troupe_set_pending_reason(p_job bigint, p_reason text, p_message text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE job SET reason = p_reason, message = p_message
    WHERE id = p_job AND queued_at IS NULL AND ending IS NULL AND message IS DISTINCT FROM p_message;
    IF FOUND THEN
        PERFORM troupe_mark_job_changed(p_job);
    END IF;
END $$;

-- Handles a job whose inputs were encrypted with a previous ENCRYPTION_SECRET and cannot be read from the cluster again.
-- A job that has not started leaves the queue and gives up its locks. A job that has started shows what is missing.
-- If the problem is permanent, the job fails as soon as none of its runs is in progress.
CREATE OR REPLACE FUNCTION troupe_mark_inputs_missing(p_job bigint, p_key_id text, p_reason text, p_message text, p_permanent boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    j job := troupe_lock_job(p_job);
    fails boolean := p_permanent AND NOT EXISTS (SELECT FROM run WHERE job_id = p_job AND state = 'running');
BEGIN
    IF j.ending IS NULL AND j.key_id <> p_key_id AND (fails OR j.started_at IS NULL OR j.message IS DISTINCT FROM p_message) THEN
        PERFORM troupe_unqueue(p_job) WHERE j.started_at IS NULL;
        UPDATE job SET ending = CASE WHEN fails THEN 'Failed' END, reason = p_reason, message = p_message WHERE id = p_job;
        PERFORM troupe_advance(p_job);
    END IF;
END $$;

-- Queues a job on a runner and creates its first run. p_columns holds the values of the job's scheduling columns.
-- The arguments must change along with the protocol, so that an operator of the last release cannot call this function.
-- That operator would drop the spec's fields that it does not know, and so might run more than the user asked for.
CREATE OR REPLACE FUNCTION troupe_submit_job(p_job bigint, p_runner bigint, p_spec text, p_encrypted_inputs bytea, p_columns jsonb)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    new job := jsonb_populate_record(NULL::job, p_columns);
    j job;
    fetcher text;
    resumed_hosts text[] := nullif(ARRAY(SELECT jsonb_array_elements_text(p_columns -> 'resumes' -> 'hosts')), '{}');
BEGIN
    -- This row lock makes a concurrent change to the runner wait, so that the change also applies to this job.
    SELECT sources_from INTO fetcher FROM runner WHERE id = p_runner AND NOT gone FOR KEY SHARE;
    IF NOT FOUND THEN
        RETURN;
    ELSIF fetcher IS DISTINCT FROM new.sources_from THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'the runner has changed meanwhile';
    END IF;
    j := troupe_lock_job(p_job);
    IF NOT troupe_check_submission(j, new.uid) THEN
        RETURN;
    END IF;
    UPDATE job SET runner_id = p_runner, spec = p_spec, sealed = p_encrypted_inputs, key_id = new.key_id,
        priority = CASE WHEN generation <= new.generation THEN new.priority ELSE priority END,
        suspended = suspended AND generation > new.generation,
        generation = greatest(generation, new.generation),
        memory = new.memory, slice_size = new.slice_size, parallel = new.parallel, timeout = new.timeout,
        max_retries = new.max_retries, retry_on = new.retry_on, backoff = new.backoff, inherited = new.inherited,
        fact_cache = new.fact_cache, disk = new.disk, rollout = new.rollout, sources_from = fetcher,
        window_labels = coalesce(window_labels, new.window_labels), start_at = new.start_at, start_deadline = new.start_deadline,
        rerun_of = (
            SELECT CASE WHEN earlier.cron_job <> '' THEN earlier.uid ELSE earlier.rerun_of END FROM job earlier
            WHERE earlier.uid = coalesce(p_columns -> 'resumes' ->> 'uid', p_columns ->> 'changes_from')::uuid
                AND earlier.namespace = j.namespace AND earlier.mode = j.mode),
        reason = NULL, message = NULL, queued_at = now()
    WHERE id = p_job AND queued_at IS NULL AND ending IS NULL;
    IF FOUND THEN
        INSERT INTO run (job_id, hosts) VALUES (p_job, resumed_hosts);
        PERFORM troupe_resume_hosts(p_job, (p_columns -> 'resumes' ->> 'uid')::uuid, resumed_hosts) WHERE resumed_hosts IS NOT NULL;
        PERFORM troupe_copy_changes(p_job, (p_columns ->> 'changes_from')::uuid) WHERE p_columns ->> 'changes_from' IS NOT NULL;
        PERFORM troupe_advance(p_job);
    END IF;
END $$;

-- Applies the spec's fields that a user may edit. A call with an older generation of the resource changes nothing.
CREATE OR REPLACE FUNCTION troupe_set_priority_and_suspension(p_job bigint, p_generation bigint, p_priority integer, p_suspended boolean)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM troupe_lock_job(p_job);
    UPDATE job SET generation = p_generation, priority = p_priority, suspended = p_suspended
    WHERE id = p_job AND generation < p_generation;
    IF FOUND THEN
        PERFORM troupe_advance(p_job);
    END IF;
END $$;

-- Aborts a job. Its waiting runs are deleted, and the replicas that hold its other runs are told to stop them.
CREATE OR REPLACE FUNCTION troupe_abort(p_job bigint, p_message text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM troupe_lock_job(p_job);
    UPDATE job SET abort_message = p_message WHERE id = p_job AND finished_at IS NULL AND abort_message IS NULL;
    IF FOUND THEN
        PERFORM troupe_request_heartbeat(incarnation) FROM run WHERE job_id = p_job AND state = 'running';
        PERFORM troupe_advance(p_job);
    END IF;
END $$;

-- Aborts a job whose resource has been deleted. The row stays for the archive.
CREATE OR REPLACE FUNCTION troupe_mark_job_deleted(p_job bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM troupe_abort(p_job, 'the Job was deleted');
    UPDATE job SET deleted_at = now() WHERE id = p_job AND deleted_at IS NULL;
END $$;

-- Fails a job that has not started. With p_from_queue the job must still be waiting for a slot, and without it the job must
-- not have been queued. So a job that has moved on since the operator read it is left alone. So is a job that is due,
-- because it may have been held for part of its wait.
CREATE OR REPLACE FUNCTION troupe_refuse_job(p_job bigint, p_reason text, p_message text, p_from_queue boolean)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM troupe_lock_job(p_job);
    UPDATE job SET ending = 'Failed', reason = p_reason, message = p_message
    WHERE id = p_job AND ending IS NULL
        AND CASE WHEN p_from_queue THEN slot_wait_since IS NOT NULL AND (wake_at > now()) IS NOT FALSE ELSE queued_at IS NULL END;
    IF FOUND THEN
        PERFORM troupe_advance(p_job);
    END IF;
END $$;

-- Records that the Job's status shows this version of the row. Returns true for the first report of a final phase only,
-- so that exactly one operator counts the job in its metrics.
CREATE OR REPLACE FUNCTION troupe_mark_reported(p_job bigint, p_version bigint, p_final boolean) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    was_counted boolean;
BEGIN
    SELECT counted INTO was_counted FROM feed WHERE job_id = p_job FOR UPDATE;
    UPDATE feed SET reported = greatest(reported, p_version), counted = counted OR p_final WHERE job_id = p_job;
    RETURN p_final AND NOT was_counted;
END $$;

-- Adds the line "Waiting for a free slot", once, to the output of each job that has waited for one since before p_since.
CREATE OR REPLACE FUNCTION troupe_add_waiting_lines(p_runner bigint, p_since timestamptz) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    waiter bigint;
BEGIN
    PERFORM troupe_lock_scheduler();
    FOR waiter IN
        UPDATE feed SET told_to_wait = true FROM job
        WHERE job.id = feed.job_id AND runner_id = p_runner AND slot_wait_since <= p_since AND NOT told_to_wait RETURNING job_id
    LOOP
        PERFORM troupe_add_output_line(waiter, 'Waiting for a free slot on RTE ' || name) FROM runner WHERE id = p_runner;
        PERFORM troupe_mark_job_changed(waiter);
    END LOOP;
END $$;
