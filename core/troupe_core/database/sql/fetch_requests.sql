-- Passes a Job's source from one runner to another, for a runner in a network zone that cannot reach git or Galaxy.
-- The run (one attempt at a Job) makes a fetch request, a row of `errand`, for its commit, its source or its requirements. A replica of the
-- fetching runner takes the request, stores a bundle (a tar file) in parts, and answers. A replica's process is identified by its `incarnation`.
--
-- The column `wanted` says which of the three it is. For an Inventory's source, a space and that Inventory's position in the spec follow.
--
-- Fetching twice does no harm, so nothing here is locked for long, and a run asks again for whatever is lost.
-- p_runner is set if the call came through a socket, which may act only for the replicas of that runner.
-- Replicas of the last release call some of these functions directly, which is why those keep `errand` in their names. See migrate.py.

-- Deletes the bundles that no fetch request refers to any more.
CREATE OR REPLACE FUNCTION troupe_delete_unused_bundles() RETURNS void LANGUAGE sql AS $$
    DELETE FROM bundle_part WHERE (bundle, number) IN (
        SELECT bundle, number FROM bundle_part WHERE NOT EXISTS (SELECT FROM errand WHERE errand.bundle = bundle_part.bundle)
        FOR UPDATE SKIP LOCKED
    )
$$;

-- Deletes the fetch requests of runs that have ended.
CREATE OR REPLACE FUNCTION troupe_prune_fetch_requests() RETURNS void LANGUAGE sql AS $$
    DELETE FROM errand WHERE id IN (
        SELECT id FROM errand WHERE NOT EXISTS (SELECT FROM run WHERE run.id = run_id AND state = 'running') FOR UPDATE SKIP LOCKED
    );
    SELECT troupe_delete_unused_bundles();
$$;

-- Whether this replica is connected and still sends heartbeats.
CREATE OR REPLACE FUNCTION troupe_is_responsive(p_incarnation uuid) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM replica WHERE incarnation = p_incarnation AND connected AND troupe_is_alive(replica))
$$;

-- Returns the replica's runner, or null if the caller's socket belongs to another runner.
CREATE OR REPLACE FUNCTION troupe_runner_of(p_incarnation uuid, p_runner bigint) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT runner_id FROM replica WHERE incarnation = p_incarnation AND runner_id = coalesce(p_runner, runner_id)
$$;

-- Returns the run's Job, if this replica is running that run and the caller may act for the replica.
CREATE OR REPLACE FUNCTION troupe_held_job(p_run uuid, p_incarnation uuid, p_runner bigint) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT job_id FROM run
    WHERE id = p_run AND incarnation = p_incarnation AND state = 'running' AND troupe_runner_of(p_incarnation, p_runner) IS NOT NULL
$$;

-- Whether the bundle has all the parts that the answer announces. Its table is unlogged, so a crash of PostgreSQL empties it.
CREATE OR REPLACE FUNCTION troupe_is_bundle_complete(p_bundle text, p_answer jsonb) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT count(*) >= coalesce((p_answer ->> 'parts')::integer, 0) FROM bundle_part
    WHERE bundle = p_bundle AND number < (p_answer ->> 'parts')::integer
$$;

-- Builds the reply that fails a run with SourceError.
CREATE OR REPLACE FUNCTION troupe_source_problem(p_message text) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
    SELECT jsonb_build_object('answer', jsonb_build_object('problem', jsonb_build_object('reason', 'SourceError', 'message', p_message)))
$$;

-- Creates the run's fetch request if it is new, and returns the answer if there is one. The run calls this until it has an answer.
-- `is_in_hand` in the reply says that the fetching runner is working on this request or on another, so that the run keeps waiting.
CREATE OR REPLACE FUNCTION troupe_ask(p_run uuid, p_incarnation uuid, p_wanted text, p_runner bigint) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    j job;
    source runner;
    e errand;
BEGIN
    SELECT * INTO j FROM job WHERE id = troupe_held_job(p_run, p_incarnation, p_runner) AND sources_from IS NOT NULL;
    IF NOT FOUND THEN
        RETURN troupe_source_problem('the RTE has asked for the source of a run that it does not hold');
    END IF;
    SELECT * INTO source FROM runner
    WHERE namespace = split_part(j.sources_from, '/', 1) AND name = split_part(j.sources_from, '/', 2) AND NOT gone;
    IF NOT FOUND OR NOT troupe_admits(source, j.namespace) THEN
        RETURN troupe_source_problem(format('the Runner %L, which is to fetch the source, is gone or takes no Jobs from %L',
                                            j.sources_from, j.namespace));
    END IF;
    INSERT INTO errand (run_id, wanted, fetcher) VALUES (p_run, p_wanted, source.id) ON CONFLICT DO NOTHING;
    UPDATE errand SET answer = NULL, holder = NULL WHERE run_id = p_run AND wanted = p_wanted AND NOT troupe_is_bundle_complete(bundle, answer);
    -- After five seconds, the Job's status starts to say that it waits for the fetching runner.
    UPDATE errand SET is_slow = true
    WHERE run_id = p_run AND wanted = p_wanted AND answer IS NULL AND NOT is_slow AND asked_at < now() - interval '5 seconds';
    PERFORM troupe_mark_job_changed(j.id) WHERE FOUND;
    SELECT * INTO e FROM errand WHERE run_id = p_run AND wanted = p_wanted;
    IF e.answer IS NULL AND NOT troupe_is_responsive(e.holder) THEN
        -- A new request always wakes the same replica, whose cache is warm. A repeated one wakes all that have not just learned of it
        -- from a heartbeat.
        PERFORM troupe_request_heartbeat(incarnation) FROM (
            SELECT incarnation FROM replica WHERE runner_id = source.id AND state = 'live' AND troupe_is_responsive(incarnation)
                AND (e.asked_at = now() OR heartbeat_at < now() - interval '2 seconds')
            ORDER BY incarnation LIMIT CASE WHEN e.asked_at = now() THEN 1 END
        ) woken;
    END IF;
    RETURN jsonb_build_object('answer', e.answer, 'is_in_hand', troupe_is_responsive(e.holder) OR EXISTS (
        SELECT FROM errand WHERE fetcher = source.id AND answer IS NULL AND troupe_is_responsive(holder)));
END $$;

-- Deletes a fetch request whose bundle the run has downloaded.
CREATE OR REPLACE FUNCTION troupe_release_errand(p_run uuid, p_incarnation uuid, p_wanted text, p_runner bigint) RETURNS void
LANGUAGE sql AS $$
    DELETE FROM errand WHERE run_id = p_run AND wanted = p_wanted AND troupe_held_job(p_run, p_incarnation, p_runner) IS NOT NULL;
    SELECT troupe_delete_unused_bundles();
$$;

-- Assigns the oldest open fetch request to this replica, and returns its id. p_held lists those that the replica is working on.
-- A request that is assigned to the replica and missing from p_held was lost on its way there, so it is handed out again.
CREATE OR REPLACE FUNCTION troupe_take_errand(p_incarnation uuid, p_held uuid[], p_key_id text, p_runner bigint) RETURNS uuid
LANGUAGE sql AS $$
    UPDATE errand SET holder = p_incarnation WHERE id = (
        SELECT e.id FROM errand e JOIN runner r ON r.id = fetcher JOIN replica me ON me.runner_id = r.id
            JOIN run ON run.id = run_id JOIN job ON job.id = job_id
        WHERE fetcher = troupe_runner_of(p_incarnation, p_runner) AND answer IS NULL AND e.id <> ALL (p_held)
            AND (holder = p_incarnation OR NOT troupe_is_responsive(holder))
            AND me.incarnation = p_incarnation AND me.state = 'live' AND me.fingerprint = r.fingerprint
            AND r.approved AND NOT r.suspended AND NOT r.gone AND troupe_admits(r, job.namespace)
            AND run.state = 'running' AND coalesce(job.key_id = p_key_id, true)
        ORDER BY asked_at LIMIT 1 FOR UPDATE OF e SKIP LOCKED
    ) RETURNING id
$$;

-- Stores one part of a bundle, and returns the number of the first part that is still missing. Runs that want the same bundle share it.
-- Returns null if the request is no longer this replica's, and -1 while there is no room. The bundles for one runner may take 1 GiB
-- (4096 parts) together, or more if there is only one. Room is reserved for all parts at once, so that two uploads cannot block each other.
CREATE OR REPLACE FUNCTION troupe_put_part(
    p_errand uuid, p_incarnation uuid, p_digest text, p_parts integer, p_number integer, p_sealed bytea, p_runner bigint
) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    has_room boolean;
    bundle_key text;
    asking_runner bigint;
BEGIN
    SELECT wanted_key, bundle IS NOT DISTINCT FROM wanted_key, run.runner_id INTO bundle_key, has_room, asking_runner
    FROM errand JOIN run ON run.id = run_id JOIN job ON job.id = job_id, concat_ws(' ', fetcher, namespace, p_digest, p_parts) AS wanted_key
    WHERE errand.id = p_errand AND holder = p_incarnation AND fetcher = troupe_runner_of(p_incarnation, p_runner)
        AND answer IS NULL AND state = 'running' AND wanted NOT LIKE 'commit%' AND p_number < p_parts;
    IF NOT FOUND THEN
        RETURN NULL;
    ELSIF NOT has_room THEN
        IF p_parts + (SELECT sum(parts) FROM (
            SELECT DISTINCT bundle, parts FROM errand JOIN run ON run.id = run_id
            WHERE runner_id = asking_runner AND state = 'running' AND errand.id <> p_errand AND bundle <> bundle_key
        ) others) > 4096 THEN
            RETURN -1;
        END IF;
        UPDATE errand SET bundle = bundle_key, parts = p_parts WHERE id = p_errand;
        PERFORM troupe_delete_unused_bundles();  -- Otherwise one request could leave any number of half-stored bundles behind.
    END IF;
    INSERT INTO bundle_part VALUES (bundle_key, p_number, p_sealed) ON CONFLICT DO NOTHING;
    RETURN (SELECT count(*) FROM (
        SELECT number, row_number() OVER (ORDER BY number) - 1 AS place FROM bundle_part WHERE bundle = bundle_key
    ) stored WHERE number = place);
END $$;

-- Stores the answer to a fetch request, and wakes the replica that asked. The first commit that is found for a Job stays its commit,
-- so that all its slices and retries run the same code.
CREATE OR REPLACE FUNCTION troupe_answer(p_errand uuid, p_incarnation uuid, p_answer jsonb, p_runner bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    asker run;
    inventory text := (SELECT split_part(wanted, ' ', 2) FROM errand WHERE id = p_errand);
BEGIN
    SELECT run.* INTO asker FROM errand JOIN run ON run.id = run_id
    WHERE errand.id = p_errand AND holder = p_incarnation AND fetcher = troupe_runner_of(p_incarnation, p_runner)
        AND answer IS NULL AND state = 'running';
    IF FOUND THEN
        UPDATE job SET fetched_commit = p_answer ->> 'commit'
        WHERE id = asker.job_id AND inventory = '' AND fetched_commit IS NULL AND p_answer ->> 'commit' IS NOT NULL;
        UPDATE job SET fetched_inventory_commits = jsonb_build_object(inventory, p_answer ->> 'commit') || coalesce(fetched_inventory_commits, '{}')
        WHERE id = asker.job_id AND inventory <> '' AND p_answer ->> 'commit' IS NOT NULL;
        UPDATE errand SET answer = p_answer WHERE id = p_errand;
        PERFORM troupe_mark_job_changed(asker.job_id) FROM errand WHERE id = p_errand AND is_slow;
        PERFORM troupe_request_heartbeat(asker.incarnation);
    END IF;
END $$;
