-- Fact caches. Each has one encrypted row for each host.

CREATE OR REPLACE FUNCTION troupe_fact_bytes(p_archive uuid, p_cache text) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT coalesce(sum(greatest(octet_length(sealed), 100)), 0) FROM fact WHERE archive = p_archive AND cache = p_cache
$$;

-- An entry starts with a random nonce, which differs for each write.
CREATE OR REPLACE FUNCTION troupe_fact_version(p_sealed bytea) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT encode(substring(p_sealed FOR 12), 'base64')
$$;

-- Jobs that share a cache may bring its hosts in any order, so row locks could deadlock.
CREATE OR REPLACE FUNCTION troupe_lock_facts(p_archive uuid, p_cache text) RETURNS void LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock(hashtext('troupe.facts'), hashtext(p_archive || p_cache))
$$;

-- The cache of a run that is in progress, if it has one. With p_runner, only for a run on one of that runner's replicas.
CREATE OR REPLACE FUNCTION troupe_cache_of_run(p_run uuid, p_runner bigint)
RETURNS TABLE (job_id bigint, namespace text, archive uuid, cache text, stored bigint) LANGUAGE sql STABLE AS $$
    SELECT job.id, job.namespace, troupe_archive_of(job.namespace, job.created_at), fact_cache, run.stored
    FROM run JOIN job ON job.id = run.job_id
    WHERE run.id = p_run AND state = 'running' AND fact_cache IS NOT NULL AND (
        run.runner_id = coalesce(p_runner, run.runner_id) OR p_runner = (SELECT runner_id FROM replica WHERE incarnation = run.incarnation))
$$;

-- p_facts has each host's entry, or null to remove it. Returns for how many hosts there was no room. The cache never
-- grows past its limit, so a later Job can always read it, and clear it.
CREATE OR REPLACE FUNCTION troupe_write_facts(p_job bigint, p_facts jsonb) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    home uuid;
    named text;
    room bigint;
    written bigint;
BEGIN
    SELECT troupe_archive_of(namespace, created_at), fact_cache INTO home, named FROM job
    WHERE id = p_job AND fact_cache IS NOT NULL AND coalesce(mode NOT IN ('preview', 'listing'), true);
    IF home IS NULL THEN
        RETURN 0;
    END IF;
    PERFORM troupe_lock_facts(home, named);
    DELETE FROM fact USING jsonb_each_text(p_facts) WHERE archive = home AND cache = named AND host = key AND value IS NULL;
    room := 12 * 2 ^ 20 - troupe_fact_bytes(home, named);
    INSERT INTO fact (archive, cache, host, sealed)
    SELECT home, named, key, entry FROM (
        SELECT key, entry, growth, sum(growth) OVER (ORDER BY growth, key) AS total
        FROM jsonb_each_text(p_facts) CROSS JOIN decode(value, 'base64') AS entry, LATERAL (
            SELECT greatest(octet_length(entry), 100) - coalesce(sum(greatest(octet_length(sealed), 100)), 0) AS growth
            FROM fact WHERE archive = home AND cache = named AND host = key
        ) its WHERE value IS NOT NULL
    ) entries WHERE growth <= 0 OR total <= room
    ON CONFLICT (archive, cache, host) DO UPDATE SET sealed = excluded.sealed, at = now();
    GET DIAGNOSTICS written = ROW_COUNT;
    RETURN (SELECT count(value) FROM jsonb_each_text(p_facts)) - written;
END $$;

CREATE OR REPLACE FUNCTION troupe_say_facts_refused(p_job bigint) RETURNS void LANGUAGE sql AS $$
    SELECT troupe_say(p_job, '[the factCache has no room for some of the new facts]')
$$;

-- An RTE of the last release sends each host's whole entry along with its events.
CREATE OR REPLACE FUNCTION troupe_store_facts(p_job bigint, p_facts jsonb) RETURNS void LANGUAGE sql AS $$
    SELECT troupe_say_facts_refused(p_job) WHERE troupe_write_facts(p_job, p_facts) > 0
$$;

-- Stores entries that were merged from the ones with p_versions. False, and nothing is stored, if one has changed since.
CREATE OR REPLACE FUNCTION troupe_update_facts(p_run uuid, p_runner bigint, p_facts jsonb, p_versions jsonb, p_too_large integer)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    its record;
    refused bigint;
BEGIN
    SELECT * INTO its FROM troupe_cache_of_run(p_run, p_runner);
    IF NOT FOUND THEN
        RETURN true;
    END IF;
    PERFORM FROM feed WHERE job_id = its.job_id FOR UPDATE;  -- First, as in troupe_append.
    PERFORM troupe_lock_facts(its.archive, its.cache);
    IF EXISTS (
        SELECT FROM jsonb_object_keys(p_facts) AS name LEFT JOIN fact ON archive = its.archive AND cache = its.cache AND host = name
        WHERE troupe_fact_version(sealed) IS DISTINCT FROM p_versions ->> name
    ) THEN
        RETURN false;
    END IF;
    refused := troupe_write_facts(its.job_id, p_facts) + p_too_large;
    UPDATE run SET facts_refused = true WHERE id = p_run AND refused > 0 AND NOT facts_refused;
    PERFORM troupe_say_facts_refused(its.job_id) WHERE FOUND;
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION troupe_clear_facts(p_archive uuid, p_cache text) RETURNS bigint LANGUAGE sql AS $$
    SELECT troupe_lock_facts(p_archive, p_cache);
    WITH gone AS (DELETE FROM fact WHERE archive = p_archive AND cache = p_cache RETURNING 1) SELECT count(*) FROM gone;
$$;
