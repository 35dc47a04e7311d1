-- Removes finished Jobs from the archive, which is what `troupe history` reads, and returns their space to the disk.
-- A deleted Job loses its output and artifacts first and its record later, after the days that its namespace's History sets. A purge removes both at once.
--
-- To avoid deadlocks, each function that deletes takes troupe_lock_archives first. Most commit asynchronously, since the operator
-- simply repeats whatever a crash of PostgreSQL undoes.

-- Deletes a bounded part of a deleted Job's output. Once all is gone, it leaves one line that gives p_why as the reason, and returns true.
CREATE OR REPLACE FUNCTION troupe_drop_output(p_job bigint, p_why text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    is_done boolean;
BEGIN
    PERFORM troupe_commit_asynchronously();
    PERFORM troupe_lock_archives();
    PERFORM FROM job WHERE id = p_job AND deleted_at IS NOT NULL AND finished_at IS NOT NULL AND NOT output_dropped FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN true;
    END IF;
    DELETE FROM packed_output WHERE job_id = p_job AND last IN (SELECT last FROM packed_output WHERE job_id = p_job ORDER BY last LIMIT 20000);
    is_done := NOT EXISTS (SELECT FROM packed_output WHERE job_id = p_job);
    IF is_done THEN
        PERFORM troupe_delete_artifacts(p_job);
        UPDATE job SET output_dropped = true, output_bytes = 0, inherited = NULL WHERE id = p_job;
        DELETE FROM task_result WHERE job_id = p_job AND kind = 'diff';
        PERFORM troupe_add_output_line(p_job, format('[the output was removed on %s: %s]', to_char(now() AT TIME ZONE 'utc', 'YYYY-MM-DD'), p_why));
    END IF;
    RETURN is_done;
END $$;

-- Erases the output, results and record of a deleted Job, as when they hold a leaked secret. The commit waits for the disk.
-- A bare row stays, so that the same scheduled time of a CronJob, or the same step of a Launch, cannot get a second Job.
CREATE OR REPLACE FUNCTION troupe_purge_job(p_job bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    j job;
    host_names text[];
BEGIN
    PERFORM troupe_lock_archives();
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
    PERFORM troupe_delete_artifacts(p_job);
    WITH gone AS (DELETE FROM host_result WHERE job_id = p_job RETURNING host) SELECT array_agg(host) INTO host_names FROM gone;
    DELETE FROM host WHERE archive = j.archive AND name IN (SELECT unnest(host_names));
    PERFORM troupe_update_host_summaries(j.archive, NULL, host_names) WHERE j.archive IS NOT NULL;
    -- Drift that this Job had resolved is open again.
    PERFORM troupe_update_open_drift(job_id, array_agg(host)) FROM (
        SELECT DISTINCT ON (host, playbook_ids, task_selection) job_id, host FROM job earlier JOIN host_result ON job_id = id
        WHERE earlier.archive = j.archive AND hosts_drifted > 0 AND finished_at < j.finished_at AND playbook_ids && j.checked_ids
            AND host IN (SELECT unnest(host_names)) AND effect = 'drifted'
        ORDER BY host, playbook_ids, task_selection, finished_at DESC
    ) latest GROUP BY job_id;
    UPDATE job SET mode = 'purged', archive = NULL, about = '{}', labels = '{}', message = 'it was purged', inherited = NULL, drift_of = NULL,
        output_bytes = 0, output_dropped = true, log_key = DEFAULT, succeeded_before = '{}', dropped = '{}',
        playbook_ids = NULL, checked_ids = NULL, recorded_inputs = NULL, left_out = NULL
    WHERE id = p_job;
END $$;

-- Deletes a bounded number of Jobs that were deleted longer ago than both p_keep and their History's `recordDays`, and old cached facts.
-- A Launch's Jobs stay as long as the Launch does. Returns whether there may be more to delete.
CREATE OR REPLACE FUNCTION troupe_prune_jobs(p_keep interval) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    expired job;
    budget bigint := 20000;
    deleted bigint;
BEGIN
    PERFORM troupe_commit_asynchronously();
    PERFORM troupe_lock_archives();
    FOR expired IN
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
        DELETE FROM event WHERE job_id = expired.id AND number IN (SELECT number FROM event WHERE job_id = expired.id LIMIT budget);
        GET DIAGNOSTICS deleted = ROW_COUNT;
        IF deleted = budget THEN
            RETURN true;
        END IF;
        DELETE FROM packed_output WHERE job_id = expired.id;
        DELETE FROM task_result WHERE job_id = expired.id;
        DELETE FROM learned WHERE job_id = expired.id;
        budget := budget - coalesce((SELECT artifact_count + artifact_bytes / 8000 FROM feed WHERE job_id = expired.id), 0);
        PERFORM troupe_delete_artifacts(expired.id);
        DELETE FROM host WHERE archive = expired.archive AND name IN (SELECT host FROM host_result WHERE job_id = expired.id)
            AND NOT EXISTS (SELECT FROM host_result r WHERE r.archive = host.archive AND r.host = name AND job_id <> expired.id);
        DELETE FROM job WHERE id = expired.id;
        budget := budget - deleted - expired.hosts_seen - expired.output_bytes / 1980;
        EXIT WHEN budget <= 0;
    END LOOP;
    DELETE FROM fact USING archive a WHERE archive = a.id AND at < now() - greatest(a.keep_records, '1 day');
    RETURN expired.id IS NOT NULL;
END $$;

-- Moves the rows in these pages of `packed_output` or `artifact_piece` to wherever there is room. After a VACUUM that is the front of
-- the table, so the next VACUUM can cut off its end.
CREATE OR REPLACE FUNCTION troupe_move_chunks(p_first_page bigint, p_end_page bigint, p_table text DEFAULT 'packed_output')
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM troupe_commit_asynchronously();
    PERFORM troupe_lock_archives();
    EXECUTE format(
        'WITH moved AS (DELETE FROM %1$I WHERE ctid >= %2$L::tid AND ctid < %3$L::tid RETURNING *) INSERT INTO %1$I TABLE moved',
        p_table, format('(%s,0)', p_first_page), format('(%s,0)', p_end_page));
END $$;

-- Shrinks a table whose rows are short-lived, by rewriting it. Writers wait meanwhile, so the settings make CLUSTER read only the
-- remaining rows through the index, and not the whole file.
CREATE OR REPLACE FUNCTION troupe_rewrite_table(p_table text) RETURNS void LANGUAGE plpgsql
SET lock_timeout = '200ms' SET enable_seqscan = off SET enable_sort = off AS $$
BEGIN
    EXECUTE format('CLUSTER %I USING %I', p_table, p_table || '_pkey');
EXCEPTION WHEN lock_not_available THEN
    NULL;  -- The table is in use, as during a backup. A later call tries again.
END $$;
