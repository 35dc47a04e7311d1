-- Queues notifications for Notifiers, the resources that send messages to chat, mail or a webhook. The queue is the table `notice`.
-- A notification is queued in the same transaction as the change that it reports, so a crash loses none. The operator sends it later.
-- These functions lock no rows but those of the Job, Launch or Runner concerned, so that they never hold up another Job.
-- In the tables, `occasions` means event types, such as Failed or Recovered.

-- Queues one notification for each Notifier of p_namespace, or of p_also_in, that wants any of these event types and selects these labels.
-- p_only limits that to one Notifier. The id is derived from p_uid and p_key, so a repeat with the same two is dropped.
CREATE OR REPLACE FUNCTION troupe_queue_notification(
    p_event_types text[], p_kind text, p_namespace text, p_name text, p_uid text, p_labels jsonb, p_key text,
    p_detail text DEFAULT NULL, p_at timestamptz DEFAULT clock_timestamp(), p_also_in text[] DEFAULT '{}', p_only text DEFAULT NULL
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO notice (notifier, id, occasions, at, kind, namespace, name, uid, detail)
    SELECT n.uid, md5(concat_ws(' ', n.uid, p_uid, p_key))::uuid, ARRAY(SELECT unnest(p_event_types) INTERSECT SELECT unnest(occasions)),
        p_at, p_kind, p_namespace, p_name, p_uid, p_detail
    FROM notifier n
    WHERE namespace = ANY (p_namespace || p_also_in) AND occasions && p_event_types AND p_labels @> selector
        AND p_at >= greatest(since, now() - interval '1 day') AND n.uid = coalesce(p_only, n.uid)
    ORDER BY n.uid ON CONFLICT DO NOTHING;
    IF FOUND THEN
        PERFORM pg_notify('troupe', 'notice ' || p_namespace);
    END IF;
END $$;

-- Whether the namespace has any Notifier. Most have none, and their Jobs skip the work of a notification.
CREATE OR REPLACE FUNCTION troupe_has_notifier(p_namespace text) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM notifier WHERE namespace = p_namespace);
END $$;

-- Returns the event types for a final phase. p_previous is the final phase of the run before, since a success after a failure is a recovery.
CREATE OR REPLACE FUNCTION troupe_event_types(p_ending text, p_previous text, p_changed boolean) RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
    SELECT array_remove(ARRAY[
        CASE WHEN p_ending = 'Abandoned' THEN 'Failed' ELSE p_ending END,
        CASE WHEN p_ending = 'Succeeded' AND p_previous <> 'Succeeded' THEN 'Recovered' END,
        CASE WHEN p_changed THEN 'Changed' END
    ], NULL)
$$;

-- Returns how the latest earlier run of the Job's CronJob stands, or null if the Job's success could be no recovery from it.
-- A rerun that leaves no failed host out completes the run that it repeats, which counts as a success from then on.
CREATE OR REPLACE FUNCTION troupe_previous_ending(j anyelement) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    schedule text := coalesce(nullif(j.cron_job, ''), (SELECT cron_job FROM job WHERE uid = j.rerun_of));
    previous job;
BEGIN
    SELECT * INTO previous FROM job
    WHERE namespace = j.namespace AND cron_job = schedule AND cron_job <> '' AND finished_at <= j.finished_at AND id <> j.id
        AND ending <> 'Aborted'
    ORDER BY finished_at DESC LIMIT 1;
    IF j.cron_job = '' AND (previous.uid IS DISTINCT FROM j.rerun_of OR j.dropped <> '{}') THEN
        RETURN NULL;
    END IF;
    RETURN CASE WHEN EXISTS (
        SELECT FROM job
        WHERE rerun_of = previous.uid AND id <> j.id AND finished_at <= j.finished_at AND ending = 'Succeeded' AND dropped = '{}'
    ) THEN 'Succeeded' ELSE previous.ending END;
END $$;

-- Queues a notification of the Job's final phase, or of its start if it has not ended. `j` is a row of `job`.
-- A Launch reports for its steps, and a Job that only lists hosts runs nothing, so those Jobs get none.
CREATE OR REPLACE FUNCTION troupe_queue_job_notification(j anyelement, p_only text DEFAULT NULL) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF j.launch IS NOT NULL OR j.mode = 'listing' OR NOT troupe_has_notifier(j.namespace) THEN
        RETURN;
    ELSIF j.finished_at IS NULL THEN
        PERFORM troupe_queue_notification(ARRAY['Started'], 'Job', j.namespace, j.name, j.uid::text, j.labels, 'start');
        RETURN;
    END IF;
    PERFORM troupe_queue_notification(
        troupe_event_types(j.ending, troupe_previous_ending(j), EXISTS (SELECT FROM host_result WHERE job_id = j.id AND changed > 0)),
        'Job', j.namespace, j.name, j.uid::text, j.labels, j.ending, p_at => j.finished_at, p_only => p_only);
END $$;

-- Replaces the Job's unsent notifications after its final phase has been corrected by recovery.sql.
CREATE OR REPLACE FUNCTION troupe_replace_job_notification(p_job bigint) RETURNS void LANGUAGE sql AS $$
    DELETE FROM notice WHERE uid = (SELECT uid::text FROM job WHERE id = p_job) AND NOT settled AND served = '{}' AND occasions <> ARRAY['Started'];
    SELECT troupe_queue_job_notification(job) FROM job WHERE id = p_job;
$$;

-- Drops a Job's unsent notifications if it ended, at p_ended_at, over a day ago or before their Notifier was created.
-- recovery.sql calls this when a row gets its final phase late.
CREATE OR REPLACE FUNCTION troupe_drop_outdated_notifications(p_uid uuid, p_ended_at timestamptz) RETURNS void LANGUAGE sql AS $$
    DELETE FROM notice USING notifier n
    WHERE notifier = n.uid AND notice.uid = p_uid::text AND NOT settled AND p_ended_at + '1 second' < greatest(since, now() - interval '1 day')
$$;

-- Marks the failed Launches from which the Launch p_uid, which has just ended, recovers. Returns whether there are any.
-- A resumed Launch finishes the work of its first attempt. So it counts as that attempt's success, and not for what has failed since.
-- A Launch's `scope` stands for its hosts, tags and check mode. A success with another scope is no recovery, except within one CronJob.
CREATE OR REPLACE FUNCTION troupe_record_recovery(p_uid text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    attempts text[];
    first launch;
BEGIN
    WITH RECURSIVE attempt (uid) AS (SELECT p_uid UNION SELECT earlier.uid FROM launch earlier JOIN attempt ON resumed_by = attempt.uid)
    SELECT array_agg(uid) INTO attempts FROM attempt;
    SELECT * INTO first FROM launch WHERE uid = attempts[cardinality(attempts)];
    -- A resumed Launch runs fewer steps or hosts, but if it fails, the whole of the first attempt's work is still undone.
    UPDATE launch SET scope = first.scope WHERE uid = p_uid AND uid <> first.uid;
    UPDATE launch SET recovered_by = p_uid WHERE uid IN (
        SELECT uid FROM launch
        WHERE namespace = first.namespace AND template = first.template AND phase IN ('Failed', 'Abandoned') AND recovered_by IS NULL
            AND (uid = ANY (attempts) OR finished_at <= first.finished_at
                -- Two CronJobs may launch one Template for different purposes, so one's success is not the other's recovery.
                AND coalesce(cron_job = first.cron_job, scope IS NOT DISTINCT FROM first.scope))
            AND EXISTS (SELECT FROM launch WHERE uid = p_uid AND phase = 'Succeeded')
        FOR UPDATE SKIP LOCKED
    );
    RETURN FOUND;
END $$;

-- Queues the notifications for one update of a Launch. p_news has what the operator found new in that update: `started`, the steps that
-- now wait for approval (`gates`), whether any host has `changed`, the Launch's `labels`, and `ended_at` if it ended earlier than now.
CREATE OR REPLACE FUNCTION troupe_queue_launch_notifications(p_uid text, p_news jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    l launch;
    labels jsonb := p_news -> 'labels';
    previous_phase text;
BEGIN
    SELECT * INTO l FROM launch WHERE uid = p_uid;
    IF l.finished_at IS NOT NULL THEN
        previous_phase := CASE WHEN troupe_record_recovery(p_uid) THEN 'Failed' END;
    END IF;
    IF NOT troupe_has_notifier(l.namespace) THEN
        RETURN;
    END IF;
    PERFORM troupe_queue_notification(ARRAY['Started'], 'Launch', l.namespace, l.name, l.uid, labels, 'start') WHERE (p_news -> 'started')::boolean;
    PERFORM troupe_queue_notification(ARRAY['ApprovalNeeded'], 'Launch', l.namespace, l.name, l.uid, labels, 'gate ' || step, step)
    FROM jsonb_array_elements_text(p_news -> 'gates') AS step;
    PERFORM troupe_queue_notification(troupe_event_types(l.phase, previous_phase, (p_news -> 'changed')::boolean),
        'Launch', l.namespace, l.name, l.uid, labels, l.phase, p_at => coalesce((p_news ->> 'ended_at')::timestamptz, clock_timestamp()))
    WHERE l.finished_at IS NOT NULL;
END $$;

-- Records that a Runner is down for the reason p_cause, or that it is up if p_cause is null. Once it has been down for p_delay, every
-- namespace that may use it gets one notification.
CREATE OR REPLACE FUNCTION troupe_queue_runner_notification(p_runner bigint, p_cause text, p_labels jsonb, p_delay interval)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r runner;
BEGIN
    UPDATE runner SET down_since = CASE WHEN p_cause IS NOT NULL THEN now() END
    WHERE id = p_runner AND (down_since IS NULL) = (p_cause IS NOT NULL);
    SELECT * INTO r FROM runner WHERE id = p_runner AND down_since + p_delay <= now();
    PERFORM troupe_queue_notification(
        ARRAY['RunnerDown'], 'Runner', r.namespace, r.name, coalesce(r.uid::text, r.name), p_labels, extract(epoch FROM r.down_since)::text,
        p_cause, r.down_since + p_delay, ARRAY(SELECT DISTINCT namespace FROM notifier WHERE troupe_admits(r, namespace))
    ) WHERE FOUND;
END $$;

-- Stores what a Notifier subscribes to, so that whoever ends a Job can queue notifications without asking Kubernetes.
-- A call from an operator that has seen only an older generation, or an earlier Notifier of that name, changes nothing.
CREATE OR REPLACE FUNCTION troupe_declare_notifier(
    p_uid text, p_namespace text, p_name text, p_generation bigint, p_occasions text[], p_selector jsonb, p_created_at timestamptz
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE notifier SET generation = p_generation, occasions = p_occasions, selector = p_selector
    WHERE uid = p_uid AND generation < p_generation;
    DELETE FROM notifier WHERE namespace = p_namespace AND name = p_name AND uid <> p_uid AND since <= p_created_at + '1 second';
    -- Kubernetes rounds the creation time down. The extra second keeps out the Jobs that ended just before the Notifier was created.
    INSERT INTO notifier VALUES (p_uid, p_namespace, p_name, p_generation, p_occasions, p_selector, least(p_created_at + '1 second', now()))
    ON CONFLICT DO NOTHING;
    -- The Notifier may have been created while no operator ran. Jobs still end then, so their notifications are queued now.
    IF FOUND AND p_created_at + '1 second' < now() THEN
        PERFORM troupe_queue_job_notification(job, p_uid) FROM job
        WHERE namespace = p_namespace AND deleted_at IS NULL AND finished_at > greatest(p_created_at + '1 second', now() - interval '1 day')
        ORDER BY finished_at;
    END IF;
END $$;
