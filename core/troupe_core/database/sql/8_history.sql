-- What becomes of a job that has ended. Each of these holds the archive's lock, and then one job at a time.
-- Most do not wait for the disk, since what a crash takes back is done again. A purge does wait.

CREATE OR REPLACE FUNCTION troupe_take_archive() RETURNS void LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock(hashtext('troupe.archive'))
$$;

CREATE OR REPLACE FUNCTION troupe_archive_of(p_namespace text, p_created_at timestamptz) RETURNS uuid LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT archive FROM era WHERE namespace = p_namespace AND since <= p_created_at ORDER BY since DESC LIMIT 1);
END $$;

CREATE OR REPLACE FUNCTION troupe_declare_archive(
    p_archive uuid, p_namespace text, p_token text, p_since timestamptz, p_keep_records interval, p_keep_output interval
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM archive JOIN era ON archive = id WHERE id = p_archive AND since = p_since
               AND (keep_records, keep_output) = (p_keep_records, p_keep_output)) THEN
        RETURN;
    END IF;
    PERFORM troupe_take_archive();
    INSERT INTO archive VALUES (p_archive, p_namespace, p_token, p_keep_records, p_keep_output)
    ON CONFLICT (id) DO UPDATE SET keep_records = p_keep_records, keep_output = p_keep_output;
    INSERT INTO era (namespace, since, archive) VALUES (p_namespace, p_since, p_archive)
    ON CONFLICT (namespace, since) DO UPDATE SET archive = p_archive WHERE era.archive <> p_archive;
    IF FOUND THEN
        UPDATE era SET refile_after = 0 WHERE namespace = p_namespace AND since = p_since;
        DELETE FROM host WHERE archive IN (SELECT id FROM archive WHERE namespace = p_namespace);
    END IF;
END $$;

-- After a namespace has got another archive, this has some of its jobs filed again. False when none is left.
CREATE OR REPLACE FUNCTION troupe_refile(p_namespace text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    done bigint := (SELECT min(refile_after) FROM era WHERE namespace = p_namespace);
    batch bigint[];
BEGIN
    PERFORM troupe_commit_asynchronously();
    IF done IS NULL THEN
        RETURN false;
    END IF;
    PERFORM troupe_take_archive();
    done := (SELECT min(refile_after) FROM era WHERE namespace = p_namespace);
    batch := ARRAY(SELECT id FROM job WHERE namespace = p_namespace AND id > done ORDER BY id LIMIT 2000);
    -- Whoever holds one is changing it, and so has it filed again anyway.
    UPDATE feed SET filed = false WHERE job_id IN (SELECT job_id FROM feed WHERE job_id = ANY (batch) AND filed FOR UPDATE SKIP LOCKED);
    UPDATE era SET refile_after = batch[2000] WHERE namespace = p_namespace;
    RETURN batch[2000] IS NOT NULL;
END $$;

-- Puts a pack in the place of its events, and keeps what history shows of them.
CREATE OR REPLACE FUNCTION troupe_pack(p_job bigint, p_first bigint, p_last bigint, p_pack bytea)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM troupe_commit_asynchronously();
    PERFORM troupe_take_archive();
    IF (SELECT count(*) FROM event WHERE job_id = p_job AND number IN (p_first, p_last)) < least(p_last - p_first + 1, 2) THEN
        RETURN;  -- Another operator has done it, or the output has been dropped.
    END IF;
    UPDATE job SET output_bytes = output_bytes + length(p_pack) WHERE id = p_job;
    INSERT INTO packed_output
    SELECT p_job, p_last, piece, substring(p_pack FROM piece * 1980 + 1 FOR 1980) FROM generate_series(0, (length(p_pack) - 1) / 1980) AS piece;
    WITH packed AS (DELETE FROM event WHERE job_id = p_job AND number BETWEEN p_first AND p_last RETURNING *), sorted AS (
        SELECT number, host, task, origin - 'predicted' AS origin, kind AS event, changed, effect, CASE
            WHEN kind = 'runner_on_file_diff' THEN 'diff'
            WHEN kind = 'runner_on_unreachable' AND failed THEN 'unreachable'
            WHEN kind = 'runner_on_failed' AND failed THEN 'failed'
            -- Protocol 1 does not mark a change, and for a loop prints it only with the items.
            WHEN kind IN ('runner_on_ok', 'runner_item_on_ok') AND NOT changed AND stdout ~ '^(\x1b\[[0-9;]*m)?changed: \[' THEN 'changed'
            WHEN changed AND (kind IN ('runner_on_ok', 'runner_on_failed') OR (kind = 'runner_item_on_ok' AND origin IS NOT NULL)) THEN effect
        END AS kind
        FROM packed, LATERAL (SELECT CASE WHEN (origin -> 'predicted')::boolean THEN 'predicted' ELSE 'changed' END AS effect) its
        WHERE host IS NOT NULL
    ), results AS (
        -- A loop's first changed item has a row of its own, since the loop may yet fail or be cut off.
        SELECT number AS key, number, host, task, kind, CASE WHEN event = 'runner_item_on_ok' THEN origin || '{"item": true}' ELSE origin END AS origin
        FROM sorted WHERE kind IS NOT NULL
        -- A task may both change and fail. A command reports a change whatever it did, so its failure proves none.
        UNION ALL SELECT -number, number, host, task, effect, origin FROM sorted
        WHERE kind = 'failed' AND changed AND origin ->> 'module' !~ '(^|[._])(command|shell|raw|script)$'
    )
    INSERT INTO task_result
    SELECT p_job, min(key), kind, task, origin, array_agg(host ORDER BY number), array_agg(number ORDER BY number)
    FROM results GROUP BY kind, task, origin;
END $$;

-- Takes one job's results into `host`, or with p_hosts all of theirs. Order and repetition do not matter.
CREATE OR REPLACE FUNCTION troupe_sum_up_hosts(p_archive uuid, p_job bigint, p_hosts text[]) RETURNS void LANGUAGE plpgsql AS $$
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

-- Enters a job whose output is packed into its namespace's history. Whatever is stored of it later has it filed again.
CREATE OR REPLACE FUNCTION troupe_file(p_job bigint, p_unpacked boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    j job;
    home uuid;
BEGIN
    PERFORM troupe_commit_asynchronously();
    PERFORM troupe_take_archive();
    SELECT * INTO j FROM job WHERE id = p_job AND finished_at IS NOT NULL FOR NO KEY UPDATE;
    PERFORM FROM feed WHERE job_id = j.id AND NOT filed FOR UPDATE;
    IF NOT FOUND OR (NOT p_unpacked AND EXISTS (SELECT FROM event WHERE job_id = p_job)) THEN
        RETURN;
    END IF;
    home := CASE WHEN j.mode IS NULL OR j.mode NOT IN ('listing', 'purged') THEN troupe_archive_of(j.namespace, j.created_at) END;
    UPDATE host_result SET archive = home, at = j.finished_at, is_check = (j.mode IN ('check', 'preview')) IS TRUE, effect = CASE
        WHEN j.mode = 'apply' AND changed > 0 THEN 'changed'
        WHEN j.mode IN ('check', 'preview') AND changed > 0 THEN CASE j.mode WHEN 'check' THEN 'drifted' ELSE 'previewed' END
        WHEN j.mode = 'check' AND result = 'ok' THEN 'conforms' END
    WHERE job_id = p_job;
    -- A play or a task may have another mode than its job, and Ansible counts its changes with the rest.
    UPDATE host_result r SET effect = CASE WHEN j.mode = 'check' AND result = 'ok' THEN 'conforms' END FROM (
        SELECT name, count(*) FROM task_result, unnest(hosts) AS name
        WHERE job_id = p_job AND origin IS NOT NULL AND kind = CASE j.mode WHEN 'apply' THEN 'predicted' ELSE 'changed' END GROUP BY name
    ) others WHERE r.job_id = p_job AND r.host = name AND r.changed <= others.count;
    -- Ansible's recap leaves out the changes of a task that failed, whether or not a rescue followed.
    UPDATE host_result SET effect = its.effect
    FROM (VALUES ('apply', 'changed', 'changed'), ('check', 'predicted', 'drifted'), ('preview', 'predicted', 'previewed')) its (mode, kind, effect)
    WHERE job_id = p_job AND its.mode = j.mode AND host_result.effect IS DISTINCT FROM its.effect AND (host, its.kind) IN (
        SELECT unnest(hosts), kind FROM task_result WHERE job_id = p_job AND origin IS NOT NULL AND kind IN ('changed', 'predicted'));
    PERFORM troupe_file_drift(p_job) WHERE home IS NOT NULL;
    UPDATE job SET archive = home, (hosts_seen, hosts_changed, hosts_drifted, hosts_failed) = (
        SELECT count(*), count(*) FILTER (WHERE effect = 'changed'), count(*) FILTER (WHERE effect IN ('drifted', 'previewed')),
            count(*) FILTER (WHERE result IN ('failed', 'unreachable'))
        FROM host_result WHERE job_id = p_job
    ), drift_of = CASE WHEN j.mode = 'check' THEN coalesce(nullif(j.cron_job, ''), (SELECT cron_job FROM launch WHERE uid = j.launch)) END
    WHERE id = p_job;
    PERFORM troupe_sum_up_hosts(home, p_job, NULL) WHERE home IS NOT NULL;
    UPDATE feed SET filed = true WHERE job_id = p_job;
END $$;

-- Deletes a bounded part of a deleted job's output. When none is left it says so in its place, and returns true.
CREATE OR REPLACE FUNCTION troupe_drop_output(p_job bigint, p_why text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    is_done boolean;
BEGIN
    PERFORM troupe_commit_asynchronously();
    PERFORM troupe_take_archive();
    PERFORM FROM job WHERE id = p_job AND deleted_at IS NOT NULL AND finished_at IS NOT NULL AND NOT output_dropped FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN true;
    END IF;
    DELETE FROM packed_output WHERE job_id = p_job AND last IN (SELECT last FROM packed_output WHERE job_id = p_job ORDER BY last LIMIT 20000);
    is_done := NOT EXISTS (SELECT FROM packed_output WHERE job_id = p_job);
    IF is_done THEN
        UPDATE job SET output_dropped = true, output_bytes = 0, inherited = NULL WHERE id = p_job;
        DELETE FROM task_result WHERE job_id = p_job AND kind = 'diff';
        PERFORM troupe_say(p_job, format('[the output was removed on %s: %s]', to_char(now() AT TIME ZONE 'utc', 'YYYY-MM-DD'), p_why));
    END IF;
    RETURN is_done;
END $$;

-- Leaves only a bare row, which still keeps a tick or a step from getting a second job.
CREATE OR REPLACE FUNCTION troupe_purge(p_job bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    j job;
    names text[];
BEGIN
    PERFORM troupe_take_archive();
    SELECT * INTO j FROM job WHERE id = p_job AND deleted_at IS NOT NULL AND finished_at IS NOT NULL FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    PERFORM FROM feed WHERE job_id = p_job FOR UPDATE;
    DELETE FROM run WHERE job_id = p_job;
    DELETE FROM event WHERE job_id = p_job;
    DELETE FROM packed_output WHERE job_id = p_job;
    DELETE FROM task_result WHERE job_id = p_job;
    DELETE FROM learned WHERE job_id = p_job;
    WITH gone AS (DELETE FROM host_result WHERE job_id = p_job RETURNING host) SELECT array_agg(host) INTO names FROM gone;
    DELETE FROM host WHERE archive = j.archive AND name IN (SELECT unnest(names));
    PERFORM troupe_sum_up_hosts(j.archive, NULL, names) WHERE j.archive IS NOT NULL;
    -- Drift that this job had ended is open again.
    PERFORM troupe_review_drift(job_id, array_agg(host)) FROM (
        SELECT DISTINCT ON (host, playbook_ids, task_selection) job_id, host FROM job earlier JOIN host_result ON job_id = id
        WHERE earlier.archive = j.archive AND hosts_drifted > 0 AND finished_at < j.finished_at AND playbook_ids && j.checked_ids
            AND host IN (SELECT unnest(names)) AND effect = 'drifted'
        ORDER BY host, playbook_ids, task_selection, finished_at DESC
    ) latest GROUP BY job_id;
    UPDATE job SET mode = 'purged', archive = NULL, about = '{}', labels = '{}', message = 'it was purged', inherited = NULL, drift_of = NULL,
        output_bytes = 0, output_dropped = true, log_key = DEFAULT, succeeded_before = '{}', dropped = '{}',
        playbook_ids = NULL, checked_ids = NULL, recorded_inputs = NULL, left_out = NULL
    WHERE id = p_job;
END $$;

-- Deletes a bounded part of the records that have outlived their time, and says whether there may be more.
CREATE OR REPLACE FUNCTION troupe_prune_jobs(p_keep interval) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    old job;
    budget bigint := 20000;
    deleted bigint;
BEGIN
    PERFORM troupe_commit_asynchronously();
    PERFORM troupe_take_archive();
    FOR old IN
        SELECT * FROM job WHERE id IN (
            SELECT due.id FROM archive a, LATERAL (
                SELECT id FROM job WHERE archive = a.id AND deleted_at < now() - greatest(p_keep, a.keep_records)
                    AND wake_at IS NULL AND NOT EXISTS (SELECT FROM launch WHERE launch.uid = job.launch) LIMIT 200
            ) due
            UNION ALL SELECT id FROM job WHERE archive IS NULL AND deleted_at < now() - p_keep AND finished_at IS NOT NULL
                AND wake_at IS NULL AND NOT EXISTS (SELECT FROM launch WHERE launch.uid = job.launch)
                AND (mode IN ('listing', 'purged') OR troupe_archive_of(namespace, created_at) IS NULL)
            LIMIT 200
        ) FOR UPDATE SKIP LOCKED
    LOOP
        DELETE FROM event WHERE job_id = old.id AND number IN (SELECT number FROM event WHERE job_id = old.id LIMIT budget);
        GET DIAGNOSTICS deleted = ROW_COUNT;
        IF deleted = budget THEN
            RETURN true;
        END IF;
        DELETE FROM packed_output WHERE job_id = old.id;
        DELETE FROM task_result WHERE job_id = old.id;
        DELETE FROM learned WHERE job_id = old.id;
        DELETE FROM host WHERE archive = old.archive AND name IN (SELECT host FROM host_result WHERE job_id = old.id)
            AND NOT EXISTS (SELECT FROM host_result r WHERE r.archive = host.archive AND r.host = name AND job_id <> old.id);
        DELETE FROM job WHERE id = old.id;
        budget := budget - deleted - old.hosts_seen - old.output_bytes / 1980;
        EXIT WHEN budget <= 0;
    END LOOP;
    DELETE FROM fact USING archive a WHERE archive = a.id AND at < now() - greatest(a.keep_records, '1 day');
    RETURN old.id IS NOT NULL;
END $$;

-- Moves the pieces in these pages to wherever there is room. After a vacuum, that is at the front.
CREATE OR REPLACE FUNCTION troupe_move_packs(p_from bigint, p_to bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM troupe_commit_asynchronously();
    PERFORM troupe_take_archive();
    EXECUTE format(
        'WITH moved AS (DELETE FROM packed_output WHERE ctid >= %L::tid AND ctid < %L::tid RETURNING *) INSERT INTO packed_output TABLE moved',
        format('(%s,0)', p_from), format('(%s,0)', p_to));
END $$;

-- For a table whose rows last only as long as a run. Writers wait meanwhile, so it reads only the rows that are left.
CREATE OR REPLACE FUNCTION troupe_rewrite(p_table text) RETURNS void LANGUAGE plpgsql
SET lock_timeout = '200ms' SET enable_seqscan = off SET enable_sort = off AS $$
BEGIN
    EXECUTE format('CLUSTER %I USING %I', p_table, p_table || '_pkey');
EXCEPTION WHEN lock_not_available THEN
    NULL;  -- Such as during a backup.
END $$;
