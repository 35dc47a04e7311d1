-- Keeps drift for each host and playbook. The caller holds the archive's lock.

-- Works out from a job's record which playbook it ran, and which of that playbook's tasks.
CREATE OR REPLACE FUNCTION troupe_identify_playbook(p_job bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    j job := (SELECT job FROM job WHERE id = p_job);
    -- An earlier release recorded nothing of an inline playbook. Its Job's name, without the random end, is all there is.
    by_name text := 'job ' || regexp_replace(j.name, '-[b-df-hj-np-tv-xz24-9]{5}$', '');
    stored jsonb;
    source jsonb;
    place text;
    uploaded text;
    paths text[];
    ids text[];
BEGIN
    BEGIN
        stored := replace(j.about, '\u0000', '\u0001');  -- PostgreSQL reads no JSON that holds a NUL.
    EXCEPTION WHEN data_exception OR program_limit_exceeded THEN
        NULL;  -- One unreadable record must not stop the filing of the others.
    END;
    source := stored #> '{spec,source}';
    -- A branch or commit is no part of it: a newer version of a playbook is still that playbook.
    place := CASE
        WHEN source ? 'git' THEN 'git ' || regexp_replace(source #>> '{git,url}', '(\.git)?/*$', '')
        WHEN source ? 'local' THEN 'local ' || rtrim(source #>> '{local,path}', '/')
        WHEN NOT starts_with(source #>> '{configMapRef,name}', 'troupe-project-') THEN 'configmap ' || (source #>> '{configMapRef,name}')
        ELSE 'file' END;
    paths := ARRAY(
        SELECT place || ' ' || regexp_replace(concat_ws('/', source ->> 'directory', path), '(?<![^/])(\./|/)+', '', 'g')
        FROM jsonb_array_elements_text(coalesce(stored #> '{spec,playbook,paths}', jsonb_build_array(stored #> '{spec,playbook,path}'))) AS path
        WHERE path IS NOT NULL);
    -- `troupe run` names an uploaded file with its folder.
    uploaded := 'file ' || (stored #>> '{metadata,annotations,troupe.run/playbook-file}');
    ids := CASE WHEN paths <> '{}' AND place = 'file' AND uploaded IS NOT NULL THEN ARRAY[uploaded]
                WHEN paths <> '{}' THEN ARRAY[array_to_string(paths, ', ')] ELSE array_remove(ARRAY[
        'text ' || (stored #>> '{metadata,annotations,troupe.run/playbook-digest}'),
        uploaded,
        'template ' || j.template,
        'cronjob ' || nullif(j.cron_job, '')
    ], NULL) END;
    UPDATE job SET playbook_ids = coalesce(nullif(ids, '{}'), ARRAY[by_name]),
        checked_ids = ARRAY(SELECT DISTINCT unnest(ids || paths || coalesce(string_to_array(replace(uploaded, ', ', ', file '), ', '), '{}')
            || CASE WHEN paths = '{}' OR place = 'file' THEN ARRAY[by_name] END)),
        task_selection = (
            SELECT md5(jsonb_object_agg(key, value)::text) FROM jsonb_each(stored -> 'spec')
            WHERE key IN ('tags', 'skipTags', 'startAtTask') AND value <> '[]' AND (key, value) <> ('tags', '["all"]'))
    WHERE id = p_job;
END $$;

-- Whether a later job has run, or checked, all the tasks that a check has looked at.
CREATE OR REPLACE FUNCTION troupe_repeats_check(p_later bigint, p_check bigint) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT later.mode IN ('apply', 'check') AND later.checked_ids && earlier.playbook_ids
        AND (later.task_selection IS NULL OR later.task_selection = earlier.task_selection)
    FROM job later, job earlier WHERE later.id = p_later AND earlier.id = p_check
$$;

-- Decides anew, for each of these hosts, whether the drift that a job has found there is still open. A later run of the
-- same playbook ends it by getting through on that host, or replaces it by finding drift itself.
CREATE OR REPLACE FUNCTION troupe_review_drift(p_job bigint, p_hosts text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE host_result found SET is_open_drift = effect IS NOT DISTINCT FROM 'drifted' AND NOT EXISTS (
        SELECT FROM host_result later WHERE later.archive = found.archive AND later.host = found.host AND later.at > found.at
            AND (later.result = 'ok' OR later.effect = 'drifted') AND troupe_repeats_check(later.job_id, found.job_id))
    WHERE job_id = p_job AND host = ANY (p_hosts) AND (effect = 'drifted' OR is_open_drift);
END $$;

-- Opens the drift that a job has found, and ends the drift that it has dealt with. Jobs may be filed in any order.
CREATE OR REPLACE FUNCTION troupe_file_drift(p_job bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM troupe_identify_playbook(p_job);
    PERFORM troupe_review_drift(p_job, ARRAY(SELECT host FROM host_result WHERE job_id = p_job AND (effect = 'drifted' OR is_open_drift)));
    PERFORM troupe_review_drift(earlier.job_id, array_agg(earlier.host))
    FROM host_result own JOIN host_result earlier USING (archive, host)
    WHERE own.job_id = p_job AND earlier.is_open_drift AND earlier.at < own.at
    GROUP BY earlier.job_id HAVING troupe_repeats_check(p_job, earlier.job_id);
END $$;
