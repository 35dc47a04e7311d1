-- Tracks drift for each host and playbook. A host has drifted when a Job in check mode would change it.
-- That drift stays open until a later Job runs the same playbook on that host, so an unrelated playbook cannot hide it.
-- These functions run while a Job is archived or purged, so the caller holds troupe_lock_archives.

-- Works out from a Job's stored record which playbook it ran, and sets three columns:
--   playbook_ids    identifies the playbook. An inline one has several ids: its text's digest, its Template, its CronJob.
--   checked_ids     lists the playbooks whose drift this Job can resolve. A Job that runs several files covers each of them.
--   task_selection  is a digest of its tags, skipTags and startAtTask, or null if it ran all tasks.
CREATE OR REPLACE FUNCTION troupe_identify_playbook(p_job bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    j job := (SELECT job FROM job WHERE id = p_job);
    -- Earlier releases recorded nothing of an inline playbook, so the Job's name, without its random suffix, has to identify it.
    by_name text := 'job ' || regexp_replace(j.name, '-[b-df-hj-np-tv-xz24-9]{5}$', '');
    stored jsonb;
    source jsonb;
    location text;
    uploaded text;
    paths text[];
    ids text[];
BEGIN
    BEGIN
        stored := replace(j.about, '\u0000', '\u0001');  -- PostgreSQL's jsonb refuses a NUL.
    EXCEPTION WHEN data_exception OR program_limit_exceeded THEN
        NULL;  -- One unreadable record must not keep other Jobs from being archived.
    END;
    source := stored #> '{spec,source}';
    -- The branch and the commit are left out, since a newer version of a playbook is still the same playbook.
    -- `troupe run` uploads each project to a new ConfigMap, whose name therefore identifies nothing.
    location := CASE
        WHEN source ? 'git' THEN 'git ' || regexp_replace(source #>> '{git,url}', '(\.git)?/*$', '')
        WHEN source ? 'local' THEN 'local ' || rtrim(source #>> '{local,path}', '/')
        WHEN NOT starts_with(source #>> '{configMapRef,name}', 'troupe-project-') THEN 'configmap ' || (source #>> '{configMapRef,name}')
        ELSE 'file' END;
    paths := ARRAY(
        SELECT location || ' ' || regexp_replace(concat_ws('/', source ->> 'directory', path), '(?<![^/])(\./|/)+', '', 'g')
        FROM jsonb_array_elements_text(coalesce(stored #> '{spec,playbook,paths}', jsonb_build_array(stored #> '{spec,playbook,path}'))) AS path
        WHERE path IS NOT NULL);
    -- `troupe run` puts the uploaded file's name, with that of its folder, into this annotation.
    uploaded := 'file ' || (stored #>> '{metadata,annotations,troupe.run/playbook-file}');
    ids := CASE WHEN paths <> '{}' AND location = 'file' AND uploaded IS NOT NULL THEN ARRAY[uploaded]
                WHEN paths <> '{}' THEN ARRAY[array_to_string(paths, ', ')] ELSE array_remove(ARRAY[
        'text ' || (stored #>> '{metadata,annotations,troupe.run/playbook-digest}'),
        uploaded,
        'template ' || j.template,
        'cronjob ' || nullif(j.cron_job, '')
    ], NULL) END;
    UPDATE job SET playbook_ids = coalesce(nullif(ids, '{}'), ARRAY[by_name]),
        checked_ids = ARRAY(SELECT DISTINCT unnest(ids || paths || coalesce(string_to_array(replace(uploaded, ', ', ', file '), ', '), '{}')
            || CASE WHEN paths = '{}' OR location = 'file' THEN ARRAY[by_name] END)),
        task_selection = (
            SELECT md5(jsonb_object_agg(key, value)::text) FROM jsonb_each(stored -> 'spec')
            WHERE key IN ('tags', 'skipTags', 'startAtTask') AND value <> '[]' AND (key, value) <> ('tags', '["all"]'))
    WHERE id = p_job;
END $$;

-- Whether the Job p_later has run, or checked, all the tasks that the check-mode Job p_check looked at.
CREATE OR REPLACE FUNCTION troupe_covers_check(p_later bigint, p_check bigint) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT later.mode IN ('apply', 'check') AND later.checked_ids && earlier.playbook_ids
        AND (later.task_selection IS NULL OR later.task_selection = earlier.task_selection)
    FROM job later, job earlier WHERE later.id = p_later AND earlier.id = p_check
$$;

-- Decides again, for each of these hosts, whether the drift that p_job found there is still open. A later run of the same playbook
-- resolves the drift by succeeding on that host, or replaces it by finding drift itself.
CREATE OR REPLACE FUNCTION troupe_update_open_drift(p_job bigint, p_hosts text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE host_result found SET is_open_drift = effect IS NOT DISTINCT FROM 'drifted' AND NOT EXISTS (
        SELECT FROM host_result later WHERE later.archive = found.archive AND later.host = found.host AND later.at > found.at
            AND (later.result = 'ok' OR later.effect = 'drifted') AND troupe_covers_check(later.job_id, found.job_id))
    WHERE job_id = p_job AND host = ANY (p_hosts) AND (effect = 'drifted' OR is_open_drift);
END $$;

-- Opens the drift that a Job has found, and closes the earlier drift that it has resolved. Jobs may be archived in any order.
CREATE OR REPLACE FUNCTION troupe_record_drift(p_job bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM troupe_identify_playbook(p_job);
    PERFORM troupe_update_open_drift(p_job, ARRAY(SELECT host FROM host_result WHERE job_id = p_job AND (effect = 'drifted' OR is_open_drift)));
    PERFORM troupe_update_open_drift(earlier.job_id, array_agg(earlier.host))
    FROM host_result own JOIN host_result earlier USING (archive, host)
    WHERE own.job_id = p_job AND earlier.is_open_drift AND earlier.at < own.at
    GROUP BY earlier.job_id HAVING troupe_covers_check(p_job, earlier.job_id);
END $$;
