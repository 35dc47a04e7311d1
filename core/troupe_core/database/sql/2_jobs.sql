-- What the operator does to jobs.

-- A second job for one step is recorded as no launch's, and admission refuses it.
CREATE OR REPLACE FUNCTION troupe_record(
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
    IF p_launch IS NOT NULL THEN  -- During an upgrade, an operator that knows no launches may have recorded it first.
        UPDATE job SET launch = p_launch, created_by = p_created_by
        WHERE uid = p_uid AND launch IS NULL AND NOT EXISTS (SELECT FROM job WHERE launch = p_launch AND name = p_name);
    END IF;
    SELECT id INTO recorded FROM job WHERE uid = p_uid;
    IF NOT FOUND AND p_launch IS NOT NULL THEN
        RETURN troupe_record(p_uid, p_namespace, p_name, p_created_at, p_locks, p_cron_job, p_created_by, NULL,
                             p_about, p_labels, p_template, p_mode);
    END IF;
    -- It has new labels or names, or an older release has recorded it.
    UPDATE job SET about = p_about, labels = p_labels, template = p_template, mode = p_mode
    WHERE id = recorded AND p_about IS NOT NULL AND about IS DISTINCT FROM p_about AND mode IS DISTINCT FROM 'purged';
    IF FOUND THEN
        UPDATE feed SET filed = false WHERE job_id = recorded AND filed;
    END IF;
    RETURN recorded;
END $$;

-- Says what a job that is not yet queued waits for.
CREATE OR REPLACE FUNCTION troupe_hold(p_job bigint, p_reason text, p_message text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE job SET reason = p_reason, message = p_message
    WHERE id = p_job AND queued_at IS NULL AND ending IS NULL AND message IS DISTINCT FROM p_message;
    IF FOUND THEN
        PERFORM troupe_changed(p_job);
    END IF;
END $$;

-- For a job that is sealed with another key, and whose inputs cannot be read again. One that has not started gives up its
-- place and its locks. One that has started says what it lacks, or if that is lost for good, fails once nothing runs.
CREATE OR REPLACE FUNCTION troupe_lack_inputs(p_job bigint, p_key_id text, p_reason text, p_message text, p_for_good boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    j job := troupe_take_job(p_job);
    fails boolean := p_for_good AND NOT EXISTS (SELECT FROM run WHERE job_id = p_job AND state = 'running');
BEGIN
    IF j.ending IS NULL AND j.key_id <> p_key_id AND (fails OR j.started_at IS NULL OR j.message IS DISTINCT FROM p_message) THEN
        PERFORM troupe_unqueue(p_job) WHERE j.started_at IS NULL;
        UPDATE job SET ending = CASE WHEN fails THEN 'Failed' END, reason = p_reason, message = p_message WHERE id = p_job;
        PERFORM troupe_advance(p_job);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION troupe_submit(p_job bigint, p_runner bigint, p_spec text, p_sealed bytea, p_terms jsonb)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    t job := jsonb_populate_record(NULL::job, p_terms);
    j job;
    fetcher text;
    resumed text[] := nullif(ARRAY(SELECT jsonb_array_elements_text(p_terms -> 'resumes' -> 'hosts')), '{}');
BEGIN
    -- An older operator drops the fields of a spec that it does not know, and would run more than was asked.
    IF (SELECT protocol > coalesce((p_terms -> 'operator')::integer, 1) AND protocol_until > now() FROM ledger) THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'a newer operator admits the Jobs';
    END IF;
    -- A change to the runner waits for this, and so finds the job.
    SELECT sources_from INTO fetcher FROM runner WHERE id = p_runner AND NOT gone FOR KEY SHARE;
    IF NOT FOUND THEN
        RETURN;
    ELSIF fetcher IS DISTINCT FROM t.sources_from THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'the runner has changed meanwhile';
    END IF;
    j := troupe_take_job(p_job);
    IF j.id IS NULL OR j.uid <> t.uid THEN
        RETURN;  -- The database was set back since its caller had that id, which goes to another job.
    END IF;
    IF j.queued_at IS NULL AND EXISTS (
        SELECT FROM unrecorded_run JOIN runner r ON r.id = runner_id WHERE job = j.uid AND troupe_admits(r, j.namespace)
    ) THEN
        PERFORM troupe_lose_claim(p_job);
        RETURN;
    END IF;
    UPDATE job SET runner_id = p_runner, spec = p_spec, sealed = p_sealed, key_id = t.key_id, protocol = t.protocol,
        priority = CASE WHEN generation <= t.generation THEN t.priority ELSE priority END,
        suspended = suspended AND generation > t.generation,
        generation = greatest(generation, t.generation),
        memory = t.memory, slice_size = t.slice_size, parallel = t.parallel, timeout = t.timeout,
        max_retries = t.max_retries, retry_on = t.retry_on, backoff = t.backoff, inherited = t.inherited,
        fact_cache = t.fact_cache, disk = coalesce(t.disk, 0), sources_from = fetcher,
        reason = NULL, message = NULL, queued_at = now()
    WHERE id = p_job AND queued_at IS NULL AND ending IS NULL;
    IF FOUND THEN
        INSERT INTO run (job_id, hosts) VALUES (p_job, resumed);
        PERFORM troupe_resume(p_job, (p_terms -> 'resumes' ->> 'uid')::uuid, resumed) WHERE resumed IS NOT NULL;
        PERFORM troupe_take_over_changes(p_job, (p_terms ->> 'changes_from')::uuid) WHERE p_terms ->> 'changes_from' IS NOT NULL;
        PERFORM troupe_advance(p_job);
    END IF;
END $$;

-- Applies the fields that may change. An operator that has seen an older generation changes nothing.
CREATE OR REPLACE FUNCTION troupe_steer(p_job bigint, p_generation bigint, p_priority integer, p_suspended boolean)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM troupe_take_job(p_job);
    UPDATE job SET generation = p_generation, priority = p_priority, suspended = p_suspended
    WHERE id = p_job AND generation < p_generation;
    IF FOUND THEN
        PERFORM troupe_advance(p_job);
    END IF;
END $$;

-- Ends what waits and flags what runs.
CREATE OR REPLACE FUNCTION troupe_abort(p_job bigint, p_message text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM troupe_take_job(p_job);
    UPDATE job SET abort_message = p_message WHERE id = p_job AND finished_at IS NULL AND abort_message IS NULL;
    IF FOUND THEN
        PERFORM pg_notify('troupe_stop', incarnation::text) FROM run WHERE job_id = p_job AND state = 'running';
        PERFORM troupe_advance(p_job);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION troupe_retire(p_job bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM troupe_abort(p_job, 'the Job was deleted');
    UPDATE job SET deleted_at = now() WHERE id = p_job AND deleted_at IS NULL;
END $$;

-- Fails a job that has not started. With p_from_queue false, it must not have been queued either.
CREATE OR REPLACE FUNCTION troupe_refuse(p_job bigint, p_reason text, p_message text, p_from_queue boolean)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM troupe_take_job(p_job);
    UPDATE job SET ending = 'Failed', reason = p_reason, message = p_message
    WHERE id = p_job AND ending IS NULL AND CASE WHEN p_from_queue THEN slot_wait_since IS NOT NULL ELSE queued_at IS NULL END;
    IF FOUND THEN
        PERFORM troupe_advance(p_job);
    END IF;
END $$;

-- Ends a job whose status knows more than the ledger does. Whatever it started may be alive for another lease.
CREATE OR REPLACE FUNCTION troupe_overrule(
    p_job bigint, p_ending text, p_reason text, p_message text, p_runs_started integer, p_started_at timestamptz,
    p_ended_at timestamptz DEFAULT NULL
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    j job := troupe_take_job(p_job);
BEGIN
    IF j.finished_at IS NULL OR j.runs_started < p_runs_started THEN
        PERFORM troupe_lose_results(p_job) WHERE greatest(j.runs_started, p_runs_started) > 0;
    END IF;
    IF j.finished_at IS NOT NULL THEN
        -- It has ended on less than status knows. Status is written only from a row that has caught up.
        UPDATE job SET runs_started = greatest(runs_started, p_runs_started), ending = p_ending, reason = p_reason, message = p_message
        WHERE id = p_job AND (runs_started < p_runs_started OR (reason = 'LedgerLost' AND p_reason <> 'LedgerLost'));
        PERFORM troupe_changed(p_job), troupe_notice_job_anew(p_job) WHERE FOUND;
        PERFORM troupe_drop_old_news(j.uid, p_ended_at);
        RETURN;
    END IF;
    PERFORM pg_notify('troupe_stop', incarnation::text) FROM run WHERE job_id = p_job AND state = 'running';
    UPDATE run SET state = p_ending, reason = p_reason, finished_at = now(), awaited = true WHERE job_id = p_job AND state = 'running';
    UPDATE job SET ending = p_ending, reason = p_reason, message = p_message,
        runs_started = greatest(runs_started, p_runs_started), started_at = coalesce(started_at, p_started_at),
        fenced_until = CASE WHEN p_ending = 'Abandoned' THEN now() + coalesce((
            SELECT max(lease) FROM replica JOIN runner r ON r.id = replica.runner_id
            WHERE coalesce(r.id = j.runner_id, troupe_admits(r, j.namespace))
        ), '2 minutes') END
    WHERE id = p_job;
    IF p_ending = 'Abandoned' AND j.locks <> '{}' THEN
        PERFORM troupe_reclaim_locks(j);
    END IF;
    PERFORM troupe_advance(p_job);
    PERFORM troupe_drop_old_news(j.uid, p_ended_at);
END $$;

-- Gives a lost job its locks back until its fence ends. The ledger may have granted them to a job that has not started.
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

-- Notes that status shows this version. True once per job, for the operator that is to count its ending.
CREATE OR REPLACE FUNCTION troupe_reported(p_job bigint, p_version bigint, p_final boolean) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    was_counted boolean;
BEGIN
    SELECT counted INTO was_counted FROM feed WHERE job_id = p_job FOR UPDATE;
    UPDATE feed SET reported = greatest(reported, p_version), counted = counted OR p_final WHERE job_id = p_job;
    RETURN p_final AND NOT was_counted;
END $$;

-- Puts the waiting line, once, in the output of each job that has lacked a slot since before p_since.
CREATE OR REPLACE FUNCTION troupe_tell_to_wait(p_runner bigint, p_since timestamptz) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    waiter bigint;
BEGIN
    PERFORM troupe_take_scheduler();
    FOR waiter IN
        UPDATE feed SET told_to_wait = true FROM job
        WHERE job.id = feed.job_id AND runner_id = p_runner AND slot_wait_since <= p_since AND NOT told_to_wait RETURNING job_id
    LOOP
        PERFORM troupe_say(waiter, 'Waiting for a free slot on RTE ' || name) FROM runner WHERE id = p_runner;
        PERFORM troupe_changed(waiter);
    END LOOP;
END $$;
