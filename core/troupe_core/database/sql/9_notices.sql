-- The Notifiers' outbox. A transition writes to it in its own transaction, and waits for no row but those of its own subject.

-- One notice for each notifier of these namespaces that asks for any of these occasions. p_what tells a subject's apart.
CREATE OR REPLACE FUNCTION troupe_notice(
    p_occasions text[], p_kind text, p_namespace text, p_name text, p_uid text, p_labels jsonb, p_what text,
    p_detail text DEFAULT NULL, p_at timestamptz DEFAULT clock_timestamp(), p_also_in text[] DEFAULT '{}', p_only text DEFAULT NULL
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO notice (notifier, id, occasions, at, kind, namespace, name, uid, detail)
    SELECT n.uid, md5(concat_ws(' ', n.uid, p_uid, p_what))::uuid, ARRAY(SELECT unnest(p_occasions) INTERSECT SELECT unnest(occasions)),
        p_at, p_kind, p_namespace, p_name, p_uid, p_detail
    FROM notifier n
    WHERE namespace = ANY (p_namespace || p_also_in) AND occasions && p_occasions AND p_labels @> selector
        AND p_at >= greatest(since, now() - interval '1 day') AND n.uid = coalesce(p_only, n.uid)
    ORDER BY n.uid ON CONFLICT DO NOTHING;
    IF FOUND THEN
        PERFORM pg_notify('troupe', 'notice ' || p_namespace);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION troupe_is_heard(p_namespace text) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM notifier WHERE namespace = p_namespace);
END $$;

-- p_before is how what came before it ended. After a failure, a success is a recovery.
CREATE OR REPLACE FUNCTION troupe_occasions(p_ending text, p_before text, p_changed boolean) RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
    SELECT array_remove(ARRAY[
        CASE WHEN p_ending = 'Abandoned' THEN 'Failed' ELSE p_ending END,
        CASE WHEN p_ending = 'Succeeded' AND p_before <> 'Succeeded' THEN 'Recovered' END,
        CASE WHEN p_changed THEN 'Changed' END
    ], NULL)
$$;

-- Of its ending if it has one, and else of its start. A Launch speaks for its steps, and a listing runs nothing.
CREATE OR REPLACE FUNCTION troupe_notice_job(j anyelement, p_only text DEFAULT NULL) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF j.launch IS NOT NULL OR j.mode = 'listing' OR NOT troupe_is_heard(j.namespace) THEN
        RETURN;
    ELSIF j.finished_at IS NULL THEN
        PERFORM troupe_notice(ARRAY['Started'], 'Job', j.namespace, j.name, j.uid::text, j.labels, 'start');
        RETURN;
    END IF;
    PERFORM troupe_notice(troupe_occasions(j.ending, (
        SELECT ending FROM job
        WHERE namespace = j.namespace AND cron_job = j.cron_job AND cron_job <> '' AND finished_at <= j.finished_at AND id <> j.id
            AND ending <> 'Aborted'
        ORDER BY finished_at DESC LIMIT 1
    ), EXISTS (SELECT FROM host_result WHERE job_id = j.id AND changed > 0)),
    'Job', j.namespace, j.name, j.uid::text, j.labels, j.ending, p_at => j.finished_at, p_only => p_only);
END $$;

-- The ledger has learned that the job ended otherwise than it had thought.
CREATE OR REPLACE FUNCTION troupe_notice_job_anew(p_job bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    j job;
BEGIN
    SELECT * INTO j FROM job WHERE id = p_job;
    DELETE FROM notice WHERE uid = j.uid::text AND NOT settled AND served = '{}' AND occasions <> ARRAY['Started'];
    PERFORM troupe_notice_job(j);
END $$;

-- After a restore, a job gets the ending that its status has long shown.
CREATE OR REPLACE FUNCTION troupe_drop_old_news(p_uid uuid, p_ended_at timestamptz) RETURNS void LANGUAGE sql AS $$
    DELETE FROM notice USING notifier n
    WHERE notifier = n.uid AND notice.uid = p_uid::text AND NOT settled AND p_ended_at + '1 second' < greatest(since, now() - interval '1 day')
$$;

-- Marks the failures from which this launch, which has just ended, recovers. Returns whether there are any.
-- A resume finishes the work of its first attempt, so it counts as that one's success, and not for what failed since.
CREATE OR REPLACE FUNCTION troupe_record_recovery(p_uid text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    attempts text[];
    first launch;
BEGIN
    WITH RECURSIVE attempt (uid) AS (SELECT p_uid UNION SELECT earlier.uid FROM launch earlier JOIN attempt ON resumed_by = attempt.uid)
    SELECT array_agg(uid) INTO attempts FROM attempt;
    SELECT * INTO first FROM launch WHERE uid = attempts[cardinality(attempts)];
    -- A resume runs fewer steps or hosts, and its own failure is still about all of them.
    UPDATE launch SET scope = first.scope WHERE uid = p_uid AND uid <> first.uid;
    UPDATE launch SET recovered_by = p_uid WHERE uid IN (
        SELECT uid FROM launch
        WHERE namespace = first.namespace AND template = first.template AND phase IN ('Failed', 'Abandoned') AND recovered_by IS NULL
            AND (uid = ANY (attempts) OR finished_at <= first.finished_at
                -- Two CronJobs may launch one Template for different ends, so neither recovers for the other.
                AND coalesce(cron_job = first.cron_job, scope IS NOT DISTINCT FROM first.scope))
            AND EXISTS (SELECT FROM launch WHERE uid = p_uid AND phase = 'Succeeded')
        FOR UPDATE SKIP LOCKED
    );
    RETURN FOUND;
END $$;

-- p_news has what the operator has just worked out: labels, started, gates, changed, and the time of an earlier ending.
CREATE OR REPLACE FUNCTION troupe_notice_launch(p_uid text, p_news jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    l launch;
    labels jsonb := p_news -> 'labels';
    before text;
BEGIN
    SELECT * INTO l FROM launch WHERE uid = p_uid;
    IF l.finished_at IS NOT NULL THEN
        before := CASE WHEN troupe_record_recovery(p_uid) THEN 'Failed' END;
    END IF;
    IF NOT troupe_is_heard(l.namespace) THEN
        RETURN;
    END IF;
    PERFORM troupe_notice(ARRAY['Started'], 'Launch', l.namespace, l.name, l.uid, labels, 'start') WHERE (p_news -> 'started')::boolean;
    PERFORM troupe_notice(ARRAY['ApprovalNeeded'], 'Launch', l.namespace, l.name, l.uid, labels, 'gate ' || step, step)
    FROM jsonb_array_elements_text(p_news -> 'gates') AS step;
    PERFORM troupe_notice(troupe_occasions(l.phase, before, (p_news -> 'changed')::boolean),
    'Launch', l.namespace, l.name, l.uid, labels, l.phase, p_at => coalesce((p_news ->> 'ended_at')::timestamptz, clock_timestamp()))
    WHERE l.finished_at IS NOT NULL;
END $$;

-- With a cause, the runner is down. Once that has lasted, every namespace that may use it is told.
CREATE OR REPLACE FUNCTION troupe_notice_runner(p_runner bigint, p_cause text, p_labels jsonb, p_patience interval)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r runner;
BEGIN
    UPDATE runner SET down_since = CASE WHEN p_cause IS NOT NULL THEN now() END
    WHERE id = p_runner AND (down_since IS NULL) = (p_cause IS NOT NULL);
    SELECT * INTO r FROM runner WHERE id = p_runner AND down_since + p_patience <= now();
    PERFORM troupe_notice(
        ARRAY['RunnerDown'], 'Runner', r.namespace, r.name, coalesce(r.uid::text, r.name), p_labels, extract(epoch FROM r.down_since)::text,
        p_cause, r.down_since + p_patience, ARRAY(SELECT DISTINCT namespace FROM notifier WHERE troupe_admits(r, namespace))
    ) WHERE FOUND;
END $$;

-- An operator that has seen an older generation, or an earlier Notifier of that name, changes nothing.
CREATE OR REPLACE FUNCTION troupe_declare_notifier(
    p_uid text, p_namespace text, p_name text, p_generation bigint, p_occasions text[], p_selector jsonb, p_created_at timestamptz
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE notifier SET generation = p_generation, occasions = p_occasions, selector = p_selector
    WHERE uid = p_uid AND generation < p_generation;
    DELETE FROM notifier WHERE namespace = p_namespace AND name = p_name AND uid <> p_uid AND since <= p_created_at + '1 second';
    -- Kubernetes keeps whole seconds, and what ended earlier in that second is past.
    INSERT INTO notifier VALUES (p_uid, p_namespace, p_name, p_generation, p_occasions, p_selector, least(p_created_at + '1 second', now()))
    ON CONFLICT DO NOTHING;
    IF FOUND AND p_created_at + '1 second' < now() THEN  -- RTEs end jobs while no operator is at work.
        PERFORM troupe_notice_job(job, p_uid) FROM job
        WHERE namespace = p_namespace AND deleted_at IS NULL AND finished_at > greatest(p_created_at + '1 second', now() - interval '1 day')
        ORDER BY finished_at;
    END IF;
END $$;
