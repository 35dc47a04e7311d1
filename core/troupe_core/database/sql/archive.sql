-- Archives finished Jobs: compresses their output, and records what `troupe history` and `troupe hosts` show of them.
-- An archive holds one namespace's history, and outlives the Job resources. A Job stays in the same tables, and gains the archive's id.
--
-- To avoid deadlocks, each function that writes takes troupe_lock_archives first, and then locks one Job at a time.
-- Most commit asynchronously, since the operator simply repeats whatever a crash of PostgreSQL undoes.

-- Serializes all changes to archives, until the end of the transaction.
CREATE OR REPLACE FUNCTION troupe_lock_archives() RETURNS void LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock(hashtext('troupe.archive'))
$$;

-- Returns the archive for a Job or Launch that was created at this time. A namespace may be deleted and created again under the
-- same name, and `era` has a row for each such lifetime.
CREATE OR REPLACE FUNCTION troupe_archive_of(p_namespace text, p_created_at timestamptz) RETURNS uuid LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT archive FROM era WHERE namespace = p_namespace AND since <= p_created_at ORDER BY since DESC LIMIT 1);
END $$;

-- Creates or updates an archive from its History resource, and assigns it to the namespace that was created at p_since.
CREATE OR REPLACE FUNCTION troupe_declare_archive(
    p_archive uuid, p_namespace text, p_token text, p_since timestamptz, p_keep_records interval, p_keep_output interval
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM archive JOIN era ON archive = id WHERE id = p_archive AND since = p_since
               AND (keep_records, keep_output) = (p_keep_records, p_keep_output)) THEN
        RETURN;
    END IF;
    PERFORM troupe_lock_archives();
    INSERT INTO archive VALUES (p_archive, p_namespace, p_token, p_keep_records, p_keep_output)
    ON CONFLICT (id) DO UPDATE SET keep_records = p_keep_records, keep_output = p_keep_output;
    INSERT INTO era (namespace, since, archive) VALUES (p_namespace, p_since, p_archive)
    ON CONFLICT (namespace, since) DO UPDATE SET archive = p_archive WHERE era.archive <> p_archive;
    IF FOUND THEN
        -- The namespace's Jobs may now belong to another archive. Archiving them again rebuilds the hosts' summaries.
        UPDATE era SET refile_after = 0 WHERE namespace = p_namespace AND since = p_since;
        DELETE FROM host WHERE archive IN (SELECT id FROM archive WHERE namespace = p_namespace);
    END IF;
END $$;

-- After a namespace has got another archive, marks a batch of its Jobs to be archived again. Returns whether more are left.
CREATE OR REPLACE FUNCTION troupe_rearchive_batch(p_namespace text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    last_done bigint := (SELECT min(refile_after) FROM era WHERE namespace = p_namespace);
    batch bigint[];
BEGIN
    PERFORM troupe_commit_asynchronously();
    IF last_done IS NULL THEN
        RETURN false;
    END IF;
    PERFORM troupe_lock_archives();
    last_done := (SELECT min(refile_after) FROM era WHERE namespace = p_namespace);
    batch := ARRAY(SELECT id FROM job WHERE namespace = p_namespace AND id > last_done ORDER BY id LIMIT 2000);
    -- A locked row can be skipped: its holder is adding output, which marks the Job to be archived again anyway.
    UPDATE feed SET filed = false WHERE job_id IN (SELECT job_id FROM feed WHERE job_id = ANY (batch) AND filed FOR UPDATE SKIP LOCKED);
    UPDATE era SET refile_after = batch[2000] WHERE namespace = p_namespace;
    RETURN batch[2000] IS NOT NULL;
END $$;

-- Replaces the events from p_first to p_last with p_chunk, which the operator has compressed from them. It also copies their changed and
-- failed tasks into `task_result`, which history can search without decompressing anything.
-- The page and the command classify results too. The cases in tests/unit/page/task_cases.json test all three.
CREATE OR REPLACE FUNCTION troupe_store_chunk(p_job bigint, p_first bigint, p_last bigint, p_chunk bytea)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM troupe_commit_asynchronously();
    PERFORM troupe_lock_archives();
    IF (SELECT count(*) FROM event WHERE job_id = p_job AND number IN (p_first, p_last)) < least(p_last - p_first + 1, 2) THEN
        RETURN;  -- Another operator has compressed these events, or the output has been dropped.
    END IF;
    UPDATE job SET output_bytes = output_bytes + length(p_chunk) WHERE id = p_job;
    -- Pieces of 1980 bytes fit four to a page and stay out of TOAST, so that troupe_move_chunks can move them.
    INSERT INTO packed_output
    SELECT p_job, p_last, piece, substring(p_chunk FROM piece * 1980 + 1 FOR 1980) FROM generate_series(0, (length(p_chunk) - 1) / 1980) AS piece;
    WITH deleted AS (DELETE FROM event WHERE job_id = p_job AND number BETWEEN p_first AND p_last RETURNING *), classified AS (
        SELECT number, host, task, origin - 'predicted' AS origin, kind AS event, changed, effect, CASE
            WHEN kind = 'runner_on_file_diff' THEN 'diff'
            WHEN kind = 'runner_on_unreachable' AND failed THEN 'unreachable'
            WHEN kind = 'runner_on_failed' AND failed THEN 'failed'
            -- Events that early releases stored have no `changed` flag, so only their text shows a change.
            WHEN kind IN ('runner_on_ok', 'runner_item_on_ok') AND NOT changed AND stdout ~ '^(\x1b\[[0-9;]*m)?changed: \[' THEN 'changed'
            WHEN changed AND (kind IN ('runner_on_ok', 'runner_on_failed') OR (kind = 'runner_item_on_ok' AND origin IS NOT NULL)) THEN effect
        END AS kind
        FROM deleted, LATERAL (SELECT CASE WHEN (origin -> 'predicted')::boolean THEN 'predicted' ELSE 'changed' END AS effect) change
        WHERE host IS NOT NULL
    ), results AS (
        -- A loop's first changed item gets a row of its own, since the loop may yet fail or be interrupted.
        SELECT number AS key, number, host, task, kind, CASE WHEN event = 'runner_item_on_ok' THEN origin || '{"item": true}' ELSE origin END AS origin
        FROM classified WHERE kind IS NOT NULL
        -- A task that both changes and fails gets a second row. Commands do not, since they report a change whatever they did.
        UNION ALL SELECT -number, number, host, task, effect, origin FROM classified
        WHERE kind = 'failed' AND changed AND origin ->> 'module' !~ '(^|[._])(command|shell|raw|script)$'
    )
    INSERT INTO task_result
    SELECT p_job, min(key), kind, task, origin, array_agg(host ORDER BY number), array_agg(number ORDER BY number)
    FROM results GROUP BY kind, task, origin;
END $$;

-- Updates `host`, which has the time of each host's latest run, success, failure and change. With p_job it merges in that Job's results.
-- With p_hosts it merges in all archived results of those hosts. Later times win, so order and repetition do not matter.
CREATE OR REPLACE FUNCTION troupe_update_host_summaries(p_archive uuid, p_job bigint, p_hosts text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO host AS old (
        archive, name, last_job, last_result, last_at, reached_at, passed_at, succeeded_at, failed_at, changed_at, system, system_at)
    SELECT p_archive, host, (array_agg(job_id ORDER BY at DESC))[1], (array_agg(result ORDER BY at DESC))[1], max(at),
        max(at) FILTER (WHERE result <> 'unreachable' AND (result <> 'interrupted' OR ok > 0)),
        max(at) FILTER (WHERE result = 'ok'), max(at) FILTER (WHERE result = 'ok' AND NOT is_check),
        max(at) FILTER (WHERE result IN ('failed', 'unreachable') AND NOT is_check), max(at) FILTER (WHERE effect = 'changed'),
        (array_agg(system ORDER BY at DESC) FILTER (WHERE system IS NOT NULL))[1], max(at) FILTER (WHERE system IS NOT NULL)
    FROM (
        SELECT * FROM host_result WHERE job_id = p_job
        UNION ALL SELECT r.* FROM unnest(p_hosts) AS name JOIN host_result r ON archive = p_archive AND host = name
    ) results WHERE result <> 'untouched' GROUP BY host
    ON CONFLICT (archive, name) DO UPDATE SET
        last_job = CASE WHEN excluded.last_at >= old.last_at THEN excluded.last_job ELSE old.last_job END,
        last_result = CASE WHEN excluded.last_at >= old.last_at THEN excluded.last_result ELSE old.last_result END,
        system = CASE WHEN excluded.system_at >= coalesce(old.system_at, '-infinity') THEN excluded.system ELSE old.system END,
        last_at = greatest(old.last_at, excluded.last_at), reached_at = greatest(old.reached_at, excluded.reached_at),
        passed_at = greatest(old.passed_at, excluded.passed_at), failed_at = greatest(old.failed_at, excluded.failed_at),
        succeeded_at = greatest(old.succeeded_at, excluded.succeeded_at), changed_at = greatest(old.changed_at, excluded.changed_at),
        system_at = greatest(old.system_at, excluded.system_at);
END $$;

-- Enters a finished Job into its namespace's archive. Its output must be compressed by now, unless p_uncompressed says that this failed.
-- Output that arrives later clears `feed.filed`, and the Job is then archived again.
CREATE OR REPLACE FUNCTION troupe_archive_job(p_job bigint, p_uncompressed boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    j job;
    archive_id uuid;
BEGIN
    PERFORM troupe_commit_asynchronously();
    PERFORM troupe_lock_archives();
    SELECT * INTO j FROM job WHERE id = p_job AND finished_at IS NOT NULL FOR NO KEY UPDATE;
    PERFORM FROM feed WHERE job_id = j.id AND NOT filed FOR UPDATE;
    IF NOT FOUND OR (NOT p_uncompressed AND EXISTS (SELECT FROM event WHERE job_id = p_job)) THEN
        RETURN;
    END IF;
    -- A Job that only lists hosts, or that was purged, is in no archive.
    archive_id := CASE WHEN j.mode IS NULL OR j.mode NOT IN ('listing', 'purged') THEN troupe_archive_of(j.namespace, j.created_at) END;
    -- `effect` says what the Job's changes mean for the host. In check mode they are drift, and in a preview only a forecast.
    UPDATE host_result SET archive = archive_id, at = j.finished_at, is_check = (j.mode IN ('check', 'preview')) IS TRUE, effect = CASE
        WHEN j.mode = 'apply' AND changed > 0 THEN 'changed'
        WHEN j.mode IN ('check', 'preview') AND changed > 0 THEN CASE j.mode WHEN 'check' THEN 'drifted' ELSE 'previewed' END
        WHEN j.mode = 'check' AND result = 'ok' THEN 'conforms' END
    WHERE job_id = p_job;
    -- A play or a task may set `check_mode` against its Job's mode. Ansible counts its changes with the rest, so take them out.
    UPDATE host_result r SET effect = CASE WHEN j.mode = 'check' AND result = 'ok' THEN 'conforms' END FROM (
        SELECT name, count(*) FROM task_result, unnest(hosts) AS name
        WHERE job_id = p_job AND origin IS NOT NULL AND kind = CASE j.mode WHEN 'apply' THEN 'predicted' ELSE 'changed' END GROUP BY name
    ) others WHERE r.job_id = p_job AND r.host = name AND r.changed <= others.count;
    -- Ansible's recap leaves out the changes of a task that failed, even if it was rescued, so put those in.
    UPDATE host_result SET effect = by_mode.effect
    FROM (VALUES ('apply', 'changed', 'changed'), ('check', 'predicted', 'drifted'), ('preview', 'predicted', 'previewed')) by_mode (mode, kind, effect)
    WHERE job_id = p_job AND by_mode.mode = j.mode AND host_result.effect IS DISTINCT FROM by_mode.effect AND (host, by_mode.kind) IN (
        SELECT unnest(hosts), kind FROM task_result WHERE job_id = p_job AND origin IS NOT NULL AND kind IN ('changed', 'predicted'));
    PERFORM troupe_record_drift(p_job) WHERE archive_id IS NOT NULL;
    UPDATE job SET archive = archive_id, (hosts_seen, hosts_changed, hosts_drifted, hosts_failed) = (
        SELECT count(*), count(*) FILTER (WHERE effect = 'changed'), count(*) FILTER (WHERE effect IN ('drifted', 'previewed')),
            count(*) FILTER (WHERE result IN ('failed', 'unreachable'))
        FROM host_result WHERE job_id = p_job
    ), drift_of = CASE WHEN j.mode = 'check' THEN coalesce(nullif(j.cron_job, ''), (SELECT cron_job FROM launch WHERE uid = j.launch)) END
    WHERE id = p_job;
    PERFORM troupe_update_host_summaries(archive_id, p_job, NULL) WHERE archive_id IS NOT NULL;
    UPDATE feed SET filed = true WHERE job_id = p_job;
END $$;
