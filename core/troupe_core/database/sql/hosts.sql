-- Stores each host's result and its checkpoints. The caller must have locked the job's `feed` row.
--
-- A checkpoint is the encrypted state (facts, registered variables, groups) that a run saves, so that a later slice, retry or
-- rerun can continue where the host stopped. Checkpoints are in the table `learned`. A row whose `sealed` is null means that
-- some checkpoints of that slice are missing, so a later run must not rely on the rest.

-- Replaces a slice's checkpoints with the row that marks them as missing.
CREATE OR REPLACE FUNCTION troupe_discard_checkpoints(p_job bigint, p_slice integer) RETURNS void LANGUAGE sql AS $$
    DELETE FROM learned WHERE job_id = p_job AND slice = p_slice;
    INSERT INTO learned (job_id, slice) VALUES (p_job, p_slice);
$$;

-- Rejects the call of an untrusted replica if it gives the job too many hosts. The extra one is the implicit localhost.
CREATE OR REPLACE FUNCTION troupe_check_host_limit(p_job bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF (SELECT count(*) > troupe_max_hosts() + 1 FROM host_result WHERE job_id = p_job) THEN
        RAISE program_limit_exceeded;
    END IF;
END $$;

-- Adds a checkpoint, unless some are already missing. An empty one means that the replica found it too large to send.
-- Each counts as at least 100 bytes, so that the size limit also bounds the number of rows.
CREATE OR REPLACE FUNCTION troupe_save_checkpoint(p_job bigint, p_slice integer, p_checkpoint bytea) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM learned WHERE job_id = p_job AND slice = p_slice AND sealed IS NULL) THEN
        RETURN;
    ELSIF p_checkpoint = '' OR octet_length(p_checkpoint) + (
        SELECT coalesce(sum(greatest(octet_length(sealed), 100)), 0) FROM learned WHERE job_id = p_job
    ) > troupe_max_checkpoint_bytes() THEN
        PERFORM troupe_discard_checkpoints(p_job, p_slice);
    ELSE
        INSERT INTO learned (job_id, slice, sealed) VALUES (p_job, p_slice, p_checkpoint);
    END IF;
END $$;

-- Stores one `Progress` (protocol/link) of a running run: host results, a checkpoint, facts and the current task.
CREATE OR REPLACE FUNCTION troupe_store_progress(p_run uuid, p_progress jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r run;
    checkpoint bytea := decode(p_progress ->> 'learned', 'base64');
BEGIN
    SELECT * INTO r FROM run WHERE id = p_run AND state = 'running';
    IF NOT FOUND THEN
        RETURN;  -- The run has ended, and status may already show its results, so they must not change.
    END IF;
    PERFORM troupe_save_checkpoint(r.job_id, r.slice, checkpoint) WHERE checkpoint IS NOT NULL;
    INSERT INTO host_result (job_id, host, slice, attempt, result, ok, changed, failed, unreachable, skipped, rescued, ignored,
                             task, message, file, line, play, step, system)
    SELECT DISTINCT ON (host) r.job_id, host, r.slice, r.attempt, result, ok, changed, failed, unreachable, skipped, rescued, ignored,
        task, message, file, line, play, step, system
    FROM jsonb_populate_recordset(NULL::host_result, p_progress -> 'hosts')
    ON CONFLICT (job_id, host) DO UPDATE SET
        slice = excluded.slice, attempt = excluded.attempt, result = excluded.result, ok = excluded.ok,
        changed = excluded.changed, failed = excluded.failed, unreachable = excluded.unreachable, skipped = excluded.skipped,
        rescued = excluded.rescued, ignored = excluded.ignored, task = excluded.task, message = excluded.message,
        file = excluded.file, line = excluded.line, play = excluded.play, step = excluded.step, lost = false,
        system = coalesce(excluded.system, host_result.system);
    PERFORM troupe_store_facts(r.job_id, p_progress -> 'facts') WHERE p_progress ? 'facts';
    IF p_progress -> 'unmatched' <> '[]' THEN
        DELETE FROM host_result WHERE job_id = r.job_id AND host IN (SELECT jsonb_array_elements_text(p_progress -> 'unmatched'));
    END IF;
    UPDATE run SET position = p_progress -> 'position' WHERE id = p_run AND p_progress ? 'position';
    UPDATE run SET listed = true WHERE id = p_run AND NOT listed AND (p_progress -> 'listed')::boolean;
END $$;

-- Marks the hosts that run r was working on when it ended without success. Unless p_hosts_known, some of its progress is
-- missing, so it may have reached any host that it had not finished, and all of those are marked.
CREATE OR REPLACE FUNCTION troupe_mark_hosts_interrupted(r anyelement, p_hosts_known boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE host_result SET result = 'interrupted', attempt = r.attempt, file = NULL, line = NULL,
        message = CASE WHEN NOT p_hosts_known THEN 'it may have got further: the last events of its run are lost' END
    WHERE job_id = r.job_id AND slice = r.slice
        AND (result = 'running' OR (NOT p_hosts_known AND (result = 'pending' OR (result <> 'ok' AND attempt < r.attempt))));
END $$;

-- Gives a final result to the hosts that are still pending when their job ends. A job that succeeded needs no checkpoints.
CREATE OR REPLACE FUNCTION troupe_finalize_host_results(p_job bigint, p_ending text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE host_result SET result = CASE WHEN task IS NULL THEN 'untouched' ELSE 'incomplete' END
    WHERE job_id = p_job AND result = 'pending';
    DELETE FROM learned WHERE job_id = p_job AND p_ending = 'Succeeded';
END $$;

-- Prepares a rerun that finishes p_hosts for an earlier job. It copies how far each host got, the checkpoints, and the names
-- of the other hosts: those that succeeded (`succeeded_before`) and those that did not but are not rerun (`dropped`).
CREATE OR REPLACE FUNCTION troupe_resume_hosts(p_job bigint, p_earlier uuid, p_hosts text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    j job;
    earlier job;
BEGIN
    SELECT * INTO j FROM job WHERE id = p_job;
    SELECT * INTO earlier FROM job WHERE uid = p_earlier AND namespace = j.namespace AND finished_at IS NOT NULL;
    INSERT INTO host_result (job_id, host, slice, play, step)
    SELECT p_job, wanted, 0, CASE WHEN coalesce(result, 'ok') = 'ok' THEN '' ELSE play END, step
    FROM unnest(p_hosts) AS wanted LEFT JOIN host_result ON job_id = earlier.id AND host = wanted
    ON CONFLICT DO NOTHING;
    UPDATE job SET
        succeeded_before = ARRAY(SELECT unnest(earlier.succeeded_before)
            UNION SELECT host FROM host_result WHERE job_id = earlier.id AND result = 'ok'
            EXCEPT SELECT host FROM host_result WHERE job_id = p_job OR (job_id = earlier.id AND result <> 'ok')),
        dropped = ARRAY(SELECT unnest(earlier.dropped)
            UNION SELECT host FROM host_result WHERE job_id = earlier.id AND result <> 'ok' EXCEPT SELECT unnest(p_hosts))
    WHERE id = p_job;
    DELETE FROM learned WHERE job_id = p_job;
    -- A checkpoint is a Python pickle, which runs code when it is read, so it is copied only within the runner that wrote it.
    -- Slice -1 holds the copies if either job is sliced, because the two jobs' slice numbers are unrelated.
    INSERT INTO learned (job_id, slice, sealed)
    SELECT p_job, CASE WHEN slice = troupe_changes_only_slice() THEN slice
                       WHEN j.slice_size IS NULL AND earlier.slice_size IS NULL THEN 0 ELSE -1 END,
        CASE WHEN earlier.runner_id = j.runner_id THEN sealed END
    FROM learned WHERE job_id = earlier.id ORDER BY number;
    PERFORM troupe_discard_checkpoints(p_job, 0) WHERE earlier.id IS NULL;
END $$;

-- Copies the checkpoints of the job that `changesFrom` names into a slice of their own. A run reads from them only which tasks
-- changed a host that was not finished, so that it can run the handlers that those tasks notified.
CREATE OR REPLACE FUNCTION troupe_copy_changes(p_job bigint, p_earlier uuid) RETURNS void LANGUAGE sql AS $$
    DELETE FROM learned WHERE job_id = p_job AND slice = troupe_changes_only_slice();
    INSERT INTO learned (job_id, slice, sealed)
    SELECT p_job, troupe_changes_only_slice(), learned.sealed
    FROM job j JOIN job earlier USING (namespace) JOIN learned ON job_id = earlier.id
    WHERE j.id = p_job AND earlier.uid = p_earlier AND earlier.finished_at IS NOT NULL
        AND earlier.runner_id = j.runner_id AND learned.sealed IS NOT NULL
    ORDER BY number;
    SELECT troupe_add_output_line(p_job, format('What the Job %s changed is no longer known, so handlers that it left pending do not run', earlier.name))
    FROM job j JOIN job earlier USING (namespace)
    WHERE j.id = p_job AND earlier.uid = p_earlier
        AND EXISTS (SELECT FROM learned WHERE job_id = earlier.id AND (sealed IS NULL OR earlier.runner_id <> j.runner_id));
$$;

-- Deletes the checkpoints of jobs that finished more than p_keep ago, because checkpoints may hold secrets.
CREATE OR REPLACE FUNCTION troupe_expire_checkpoints(p_keep interval) RETURNS void LANGUAGE sql AS $$
    WITH wiped AS (
        DELETE FROM learned WHERE sealed IS NOT NULL AND (SELECT finished_at FROM job WHERE id = job_id) <= now() - p_keep
        RETURNING job_id
    ) INSERT INTO learned (job_id, slice) SELECT DISTINCT job_id, 0 FROM wiped
$$;
