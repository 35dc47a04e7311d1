-- Each host's result, and what runs hand on. The caller holds the job's feed.
--
-- No signature here names a table's row type: a dump of 0001 could then not be restored over this schema.

CREATE OR REPLACE FUNCTION troupe_forget(p_job bigint, p_slice integer) RETURNS void LANGUAGE sql AS $$
    DELETE FROM learned WHERE job_id = p_job AND slice = p_slice;
    INSERT INTO learned (job_id, slice) VALUES (p_job, p_slice);
$$;

-- 100,000 and the implicit localhost.
CREATE OR REPLACE FUNCTION troupe_bound_hosts(p_job bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF (SELECT count(*) > 100001 FROM host_result WHERE job_id = p_job) THEN
        RAISE program_limit_exceeded;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION troupe_note_progress(p_run uuid, p_progress jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r run;
    news bytea := decode(p_progress ->> 'learned', 'base64');
BEGIN
    SELECT * INTO r FROM run WHERE id = p_run AND state = 'running';
    IF NOT FOUND THEN
        RETURN;  -- Status may already show the job's results.
    END IF;
    IF news IS NULL OR EXISTS (SELECT FROM learned WHERE job_id = r.job_id AND slice = r.slice AND sealed IS NULL) THEN
        NULL;
    ELSIF news = '' OR octet_length(news) + (SELECT coalesce(sum(greatest(octet_length(sealed), 100)), 0) FROM learned WHERE job_id = r.job_id) > 8 * 2 ^ 20 THEN
        PERFORM troupe_forget(r.job_id, r.slice);
    ELSE
        INSERT INTO learned (job_id, slice, sealed) VALUES (r.job_id, r.slice, news);
    END IF;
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

-- For a run that has ended. Unless all its progress has arrived, it may have got to any host that it had not finished.
CREATE OR REPLACE FUNCTION troupe_settle_run(p_run uuid, p_hosts_known boolean) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r run;
BEGIN
    SELECT * INTO r FROM run WHERE id = p_run;
    UPDATE host_result SET result = 'interrupted', attempt = r.attempt, file = NULL, line = NULL,
        message = CASE WHEN NOT p_hosts_known THEN 'it may have got further: the last events of its run are lost' END
    WHERE job_id = r.job_id AND slice = r.slice
        AND (result = 'running' OR (NOT p_hosts_known AND (result = 'pending' OR (result <> 'ok' AND attempt < r.attempt))));
END $$;

CREATE OR REPLACE FUNCTION troupe_settle_job(p_job bigint, p_ending text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE host_result SET result = CASE WHEN task IS NULL THEN 'untouched' ELSE 'incomplete' END
    WHERE job_id = p_job AND result = 'pending';
    DELETE FROM learned WHERE job_id = p_job AND p_ending = 'Succeeded';
END $$;

-- The database was set back, and the job went on meanwhile. With a slice, only that one is in doubt.
CREATE OR REPLACE FUNCTION troupe_lose_results(p_job bigint, p_slice integer DEFAULT NULL, p_attempt integer DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE host_result SET result = 'interrupted', lost = true, message = 'the database has lost what happened after this',
        file = NULL, line = NULL
    WHERE job_id = p_job AND slice = coalesce(p_slice, slice) AND result <> 'ok';
    PERFORM troupe_forget(p_job, coalesce(p_slice, 0));
    PERFORM troupe_say(p_job, '[the rest of the output is missing: the database lost it]', p_slice, p_attempt);
END $$;

-- Takes lost results from a final status, which accounts for every host as failed, unreachable or ok.
CREATE OR REPLACE FUNCTION troupe_recover_results(p_job bigint, p_failed text[], p_result text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM feed WHERE job_id = p_job FOR UPDATE;
    IF EXISTS (SELECT FROM host_result WHERE job_id = p_job AND lost) THEN
        UPDATE feed SET filed = false WHERE job_id = p_job;
        UPDATE host_result SET result = 'ok', lost = false, task = NULL, message = NULL, play = NULL, step = NULL
        WHERE job_id = p_job AND lost AND host <> ALL (p_failed);
        INSERT INTO host_result (job_id, host, slice, result, message, play)
        SELECT DISTINCT p_job, unnest(p_failed), 0, p_result, 'the database has lost the details', ''
        ON CONFLICT (job_id, host) DO UPDATE SET result = p_result, message = excluded.message, task = NULL, lost = false;
    END IF;
END $$;

-- Gives a job the hosts that it is to finish for an earlier one, and what that one's hosts had learned.
CREATE OR REPLACE FUNCTION troupe_resume(p_job bigint, p_earlier uuid, p_hosts text[]) RETURNS void LANGUAGE plpgsql AS $$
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
    -- It is Python's pickle, which runs code as it is read, so it stays with the runner that wrote it.
    INSERT INTO learned (job_id, slice, sealed)
    SELECT p_job, CASE WHEN slice = -2 THEN -2 WHEN j.slice_size IS NULL AND earlier.slice_size IS NULL THEN 0 ELSE -1 END,
        CASE WHEN earlier.runner_id = j.runner_id THEN sealed END
    FROM learned WHERE job_id = earlier.id ORDER BY number;
    PERFORM troupe_forget(p_job, 0) WHERE earlier.id IS NULL;
END $$;

-- For `changesFrom`. Of the records in slice -2, a run reads only which tasks changed a host that was not finished.
CREATE OR REPLACE FUNCTION troupe_take_over_changes(p_job bigint, p_earlier uuid) RETURNS void LANGUAGE sql AS $$
    DELETE FROM learned WHERE job_id = p_job AND slice = -2;
    INSERT INTO learned (job_id, slice, sealed)
    SELECT p_job, -2, learned.sealed
    FROM job j JOIN job earlier USING (namespace) JOIN learned ON job_id = earlier.id
    WHERE j.id = p_job AND earlier.uid = p_earlier AND earlier.finished_at IS NOT NULL
        AND earlier.runner_id = j.runner_id AND learned.sealed IS NOT NULL
    ORDER BY number;
    SELECT troupe_say(p_job, format('What the Job %s changed is no longer known, so handlers that it left pending do not run', earlier.name))
    FROM job j JOIN job earlier USING (namespace)
    WHERE j.id = p_job AND earlier.uid = p_earlier
        AND EXISTS (SELECT FROM learned WHERE job_id = earlier.id AND (sealed IS NULL OR earlier.runner_id <> j.runner_id));
$$;

-- What has been learned may hold secrets, so a job that could be rerun keeps it only for so long.
CREATE OR REPLACE FUNCTION troupe_expire_learned(p_keep interval) RETURNS void LANGUAGE sql AS $$
    WITH wiped AS (
        DELETE FROM learned WHERE sealed IS NOT NULL AND (SELECT finished_at FROM job WHERE id = job_id) <= now() - p_keep
        RETURNING job_id
    ) INSERT INTO learned (job_id, slice) SELECT DISTINCT job_id, 0 FROM wiped
$$;
