-- Stores fact caches, through which the Jobs of a namespace share Ansible's facts (a Job's `factCache`).
-- A cache is identified by its name and its namespace's archive. It has one row for each host, whose entry (`sealed`) is encrypted.
-- PostgreSQL cannot read the entries, so facts.py merges new facts into them, and these functions store the outcome.

-- Returns the size of a cache. Each entry counts as at least 100 bytes, so that the limit also bounds the number of rows.
CREATE OR REPLACE FUNCTION troupe_fact_bytes(p_archive uuid, p_cache text) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT coalesce(sum(greatest(octet_length(sealed), 100)), 0) FROM fact WHERE archive = p_archive AND cache = p_cache
$$;

-- Identifies one write of an entry by the random nonce at its start. `entry_version` gives the same in Python.
CREATE OR REPLACE FUNCTION troupe_fact_version(p_sealed bytea) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT encode(substring(p_sealed FOR 12), 'base64')
$$;

-- Locks a whole cache. Jobs that share it may write its hosts in any order, so row locks could deadlock.
CREATE OR REPLACE FUNCTION troupe_lock_facts(p_archive uuid, p_cache text) RETURNS void LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock(hashtext('troupe.facts'), hashtext(p_archive || p_cache))
$$;

-- Returns the cache of a run that is in progress, if it has one, and the number of the run's events that are `stored`.
-- With p_runner, the call came through that runner's socket, and only the runs on its replicas count.
CREATE OR REPLACE FUNCTION troupe_cache_of_run(p_run uuid, p_runner bigint)
RETURNS TABLE (job_id bigint, namespace text, archive uuid, cache text, stored bigint) LANGUAGE sql STABLE AS $$
    SELECT job.id, job.namespace, troupe_archive_of(job.namespace, job.created_at), fact_cache, run.stored
    FROM run JOIN job ON job.id = run.job_id
    WHERE run.id = p_run AND state = 'running' AND fact_cache IS NOT NULL AND (
        run.runner_id = coalesce(p_runner, run.runner_id) OR p_runner = (SELECT runner_id FROM replica WHERE incarnation = run.incarnation))
$$;

-- Writes p_facts, which maps each host to its entry, or to null to remove it. Returns the number of hosts for which there was no room.
-- The cache never grows past its limit, so that a later Job can always read it and clear it. Previews and host listings write nothing.
CREATE OR REPLACE FUNCTION troupe_write_facts(p_job bigint, p_facts jsonb) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    archive_id uuid;
    cache_name text;
    room bigint;
    written bigint;
BEGIN
    SELECT troupe_archive_of(namespace, created_at), fact_cache INTO archive_id, cache_name FROM job
    WHERE id = p_job AND fact_cache IS NOT NULL AND coalesce(mode NOT IN ('preview', 'listing'), true);
    IF archive_id IS NULL THEN
        RETURN 0;
    END IF;
    PERFORM troupe_lock_facts(archive_id, cache_name);
    DELETE FROM fact USING jsonb_each_text(p_facts) WHERE archive = archive_id AND cache = cache_name AND host = key AND value IS NULL;
    room := troupe_max_fact_bytes() - troupe_fact_bytes(archive_id, cache_name);
    -- The entries that grow least go first, so that as many hosts fit as possible.
    INSERT INTO fact (archive, cache, host, sealed)
    SELECT archive_id, cache_name, key, entry FROM (
        SELECT key, entry, growth, sum(growth) OVER (ORDER BY growth, key) AS total
        FROM jsonb_each_text(p_facts) CROSS JOIN decode(value, 'base64') AS entry, LATERAL (
            SELECT greatest(octet_length(entry), 100) - coalesce(sum(greatest(octet_length(sealed), 100)), 0) AS growth
            FROM fact WHERE archive = archive_id AND cache = cache_name AND host = key
        ) change WHERE value IS NOT NULL
    ) entries WHERE growth <= 0 OR total <= room
    ON CONFLICT (archive, cache, host) DO UPDATE SET sealed = excluded.sealed, at = now();
    GET DIAGNOSTICS written = ROW_COUNT;
    RETURN (SELECT count(value) FROM jsonb_each_text(p_facts)) - written;
END $$;

-- Adds a line to the Job's output which says that the cache is full.
CREATE OR REPLACE FUNCTION troupe_log_facts_refused(p_job bigint) RETURNS void LANGUAGE sql AS $$
    SELECT troupe_add_output_line(p_job, '[the factCache has no room for some of the new facts]')
$$;

-- Stores the facts from a replica of the last release, which sends each host's whole entry along with its events.
CREATE OR REPLACE FUNCTION troupe_store_facts(p_job bigint, p_facts jsonb) RETURNS void LANGUAGE sql AS $$
    SELECT troupe_log_facts_refused(p_job) WHERE troupe_write_facts(p_job, p_facts) > 0
$$;

-- Stores entries that the caller has merged from the stored ones with p_versions. If one of those has changed since, it stores nothing
-- and returns false, and the caller merges again. p_too_large counts the hosts whose entries the caller has refused.
CREATE OR REPLACE FUNCTION troupe_update_facts(p_run uuid, p_runner bigint, p_facts jsonb, p_versions jsonb, p_too_large integer)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    target record;
    refused bigint;
BEGIN
    SELECT * INTO target FROM troupe_cache_of_run(p_run, p_runner);
    IF NOT FOUND THEN
        RETURN true;
    END IF;
    PERFORM FROM feed WHERE job_id = target.job_id FOR UPDATE;  -- troupe_append locks in this order too, which avoids a deadlock.
    PERFORM troupe_lock_facts(target.archive, target.cache);
    IF EXISTS (
        SELECT FROM jsonb_object_keys(p_facts) AS name LEFT JOIN fact ON archive = target.archive AND cache = target.cache AND host = name
        WHERE troupe_fact_version(sealed) IS DISTINCT FROM p_versions ->> name
    ) THEN
        RETURN false;
    END IF;
    refused := troupe_write_facts(target.job_id, p_facts) + p_too_large;
    UPDATE run SET facts_refused = true WHERE id = p_run AND refused > 0 AND NOT facts_refused;
    PERFORM troupe_log_facts_refused(target.job_id) WHERE FOUND;
    RETURN true;
END $$;

-- Empties a cache, and returns the number of hosts that it held.
CREATE OR REPLACE FUNCTION troupe_clear_facts(p_archive uuid, p_cache text) RETURNS bigint LANGUAGE sql AS $$
    SELECT troupe_lock_facts(p_archive, p_cache);
    WITH gone AS (DELETE FROM fact WHERE archive = p_archive AND cache = p_cache RETURNING 1) SELECT count(*) FROM gone;
$$;
