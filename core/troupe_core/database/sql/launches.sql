-- The changes that the operator makes to launches. A Launch is one execution of a Template, with a Job for each step.
--
-- The operator computes a launch's next state from its row, and the result is stored only if the row's version is unchanged.
-- So if an approval, a rejection, a timeout and an abort race each other, exactly one of them takes effect.

CREATE OR REPLACE FUNCTION troupe_record_launch(
    p_uid text, p_namespace text, p_name text, p_cron_job text, p_salt text, p_created_at timestamptz, p_template text, p_created_by text,
    p_turns jsonb DEFAULT '[]'
) RETURNS void LANGUAGE sql AS $$
    INSERT INTO launch (uid, namespace, name, cron_job, salt, created_at, template, created_by, turns)
    VALUES (p_uid, p_namespace, p_name, p_cron_job, p_salt, p_created_at, p_template, p_created_by, p_turns)
    ON CONFLICT DO NOTHING
$$;

-- Returns whether a launch may have the queue entries p_turns (../launch_turns.py) without a Template going over its limit.
-- p_limits maps each Template at which the launch takes a turn to that limit. The lock lasts until the entries are committed.
CREATE OR REPLACE FUNCTION troupe_turns_fit(p_uid text, p_turns jsonb, p_limits jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    own_namespace text := (SELECT namespace FROM launch WHERE uid = p_uid);
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('troupe.template'), hashtext(own_namespace));
    RETURN NOT EXISTS (
        SELECT FROM launch,
            jsonb_to_recordset(CASE WHEN uid = p_uid THEN p_turns ELSE turns END) AS turn(template text, granted boolean)
        WHERE namespace = own_namespace AND finished_at IS NULL AND turn.granted
        GROUP BY turn.template HAVING count(*) > (p_limits -> turn.template)::integer
    );
END $$;

-- Stores a launch's next state and queues its notifications. The call that brings p_plan admits the launch.
-- Returns false, and stores nothing, if the row is no longer at p_version, if the rows are not verified (recovery.sql), or if
-- another launch has taken a turn that this one was given. p_news lists what has changed, as ../launches.py builds it.
CREATE OR REPLACE FUNCTION troupe_update_launch(
    p_uid text, p_version bigint, p_progress text, p_final boolean, p_phase text, p_about text, p_labels jsonb,
    p_plan text DEFAULT NULL, p_specs text[] DEFAULT NULL, p_news jsonb DEFAULT NULL,
    p_turns jsonb DEFAULT NULL, p_limits jsonb DEFAULT NULL
) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF p_limits IS NOT NULL THEN
        IF NOT troupe_turns_fit(p_uid, p_turns, p_limits) THEN
            RETURN false;
        END IF;
    END IF;
    UPDATE launch SET version = version + 1, progress = p_progress, phase = p_phase, about = p_about, labels = p_labels,
        finished_at = CASE WHEN p_final THEN now() END, scope = coalesce(scope, p_news ->> 'scope'), turns = coalesce(p_turns, turns),
        plan = CASE WHEN NOT p_final THEN coalesce(plan, p_plan) END, specs = CASE WHEN NOT p_final THEN coalesce(specs, p_specs) END
    WHERE uid = p_uid AND version = p_version AND finished_at IS NULL AND troupe_is_verified();
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM troupe_queue_launch_notifications(p_uid, coalesce(p_news, jsonb_build_object('labels', p_labels)));
    RETURN true;
END $$;

-- Records that p_uid resumes p_earlier. A launch can be resumed once, so this returns false if another was first.
CREATE OR REPLACE FUNCTION troupe_resume_launch(p_earlier text, p_uid text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    UPDATE launch SET resumed_by = p_uid WHERE uid = p_earlier AND coalesce(resumed_by = p_uid, true);
    RETURN FOUND;
END $$;

-- Ends a launch whose resource has been deleted. Its jobs are aborted here, because Kubernetes may take a while to delete them.
CREATE OR REPLACE FUNCTION troupe_mark_launch_deleted(p_uid text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE launch SET deleted_at = now(), finished_at = coalesce(finished_at, now()), plan = NULL, specs = NULL,
        phase = CASE WHEN finished_at IS NULL THEN 'Aborted' ELSE phase END
    WHERE uid = p_uid AND deleted_at IS NULL;
    PERFORM troupe_queue_launch_notifications(uid, jsonb_build_object('labels', labels || jsonb_build_object('troupe.run/template', template)))
    FROM launch WHERE uid = p_uid AND finished_at = now();
    PERFORM troupe_lock_scheduler();
    PERFORM troupe_abort(id, 'its Launch was deleted') FROM job WHERE launch = p_uid AND finished_at IS NULL;
END $$;

-- Deletes one batch of the launches whose time in the archive is over. A launch stays as long as the launch that resumed it,
-- because that one shows its steps.
CREATE OR REPLACE FUNCTION troupe_prune_launches(p_keep interval) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM launch WHERE uid IN (
        SELECT old.uid FROM archive a JOIN launch old ON old.namespace = a.namespace AND deleted_at < now() - greatest(p_keep, keep_records)
        WHERE coalesce(troupe_archive_of(old.namespace, created_at) = a.id, true) AND NOT EXISTS (SELECT FROM launch WHERE uid = old.resumed_by)
        LIMIT 1000 FOR UPDATE OF old SKIP LOCKED
    );
END $$;
