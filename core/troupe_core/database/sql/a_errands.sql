-- Errands: a run asks another runner for its commit, its source or its requirements. Fetching twice does no harm, so
-- nothing here is locked for long, and whatever is lost is asked for again.

CREATE OR REPLACE FUNCTION troupe_drop_bundles() RETURNS void LANGUAGE sql AS $$
    DELETE FROM bundle_part WHERE (bundle, number) IN (
        SELECT bundle, number FROM bundle_part WHERE NOT EXISTS (SELECT FROM errand WHERE errand.bundle = bundle_part.bundle)
        FOR UPDATE SKIP LOCKED
    )
$$;

CREATE OR REPLACE FUNCTION troupe_prune_errands() RETURNS void LANGUAGE sql AS $$
    DELETE FROM errand WHERE id IN (
        SELECT id FROM errand WHERE NOT EXISTS (SELECT FROM run WHERE run.id = run_id AND state = 'running') FOR UPDATE SKIP LOCKED
    );
    SELECT troupe_drop_bundles();
$$;

CREATE OR REPLACE FUNCTION troupe_answers(p_incarnation uuid) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM replica WHERE incarnation = p_incarnation AND connected AND troupe_is_alive(replica))
$$;

-- With p_runner the call has come through a socket, which speaks only for that runner's replicas.
CREATE OR REPLACE FUNCTION troupe_runner_of(p_incarnation uuid, p_runner bigint) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT runner_id FROM replica WHERE incarnation = p_incarnation AND runner_id = coalesce(p_runner, runner_id)
$$;

CREATE OR REPLACE FUNCTION troupe_held_job(p_run uuid, p_incarnation uuid, p_runner bigint) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT job_id FROM run
    WHERE id = p_run AND incarnation = p_incarnation AND state = 'running' AND troupe_runner_of(p_incarnation, p_runner) IS NOT NULL
$$;

CREATE OR REPLACE FUNCTION troupe_is_whole(p_bundle text, p_answer jsonb) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT count(*) >= coalesce((p_answer ->> 'parts')::integer, 0) FROM bundle_part
    WHERE bundle = p_bundle AND number < (p_answer ->> 'parts')::integer
$$;

CREATE OR REPLACE FUNCTION troupe_source_problem(p_message text) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
    SELECT jsonb_build_object('answer', jsonb_build_object('problem', jsonb_build_object('reason', 'SourceError', 'message', p_message)))
$$;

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
    UPDATE errand SET answer = NULL, holder = NULL WHERE run_id = p_run AND wanted = p_wanted AND NOT troupe_is_whole(bundle, answer);
    UPDATE errand SET is_slow = true
    WHERE run_id = p_run AND wanted = p_wanted AND answer IS NULL AND NOT is_slow AND asked_at < now() - interval '5 seconds';
    PERFORM troupe_changed(j.id) WHERE FOUND;
    SELECT * INTO e FROM errand WHERE run_id = p_run AND wanted = p_wanted;
    IF e.answer IS NULL AND NOT troupe_answers(e.holder) THEN
        -- Always the same replica first, since its cache is warm. Later, those that no heartbeat has just told.
        PERFORM pg_notify('troupe_stop', incarnation::text) FROM (
            SELECT incarnation FROM replica WHERE runner_id = source.id AND state = 'live' AND troupe_answers(incarnation)
                AND (e.asked_at = now() OR heartbeat_at < now() - interval '2 seconds')
            ORDER BY incarnation LIMIT CASE WHEN e.asked_at = now() THEN 1 END
        ) told;
    END IF;
    RETURN jsonb_build_object('answer', e.answer, 'is_in_hand', troupe_answers(e.holder) OR EXISTS (
        SELECT FROM errand WHERE fetcher = source.id AND answer IS NULL AND troupe_answers(holder)));
END $$;

CREATE OR REPLACE FUNCTION troupe_release_errand(p_run uuid, p_incarnation uuid, p_wanted text, p_runner bigint) RETURNS void
LANGUAGE sql AS $$
    DELETE FROM errand WHERE run_id = p_run AND wanted = p_wanted AND troupe_held_job(p_run, p_incarnation, p_runner) IS NOT NULL;
    SELECT troupe_drop_bundles();
$$;

-- One that this replica was given and does not list was lost on its way there.
CREATE OR REPLACE FUNCTION troupe_take_errand(p_incarnation uuid, p_held uuid[], p_key_id text, p_runner bigint) RETURNS uuid
LANGUAGE sql AS $$
    UPDATE errand SET holder = p_incarnation WHERE id = (
        SELECT e.id FROM errand e JOIN runner r ON r.id = fetcher JOIN replica me ON me.runner_id = r.id
            JOIN run ON run.id = run_id JOIN job ON job.id = job_id
        WHERE fetcher = troupe_runner_of(p_incarnation, p_runner) AND answer IS NULL AND e.id <> ALL (p_held)
            AND (holder = p_incarnation OR NOT troupe_answers(holder))
            AND me.incarnation = p_incarnation AND me.state = 'live' AND me.fingerprint = r.fingerprint
            AND r.approved AND NOT r.suspended AND NOT r.gone AND troupe_admits(r, job.namespace)
            AND run.state = 'running' AND coalesce(job.key_id = p_key_id, true)
        ORDER BY asked_at LIMIT 1 FOR UPDATE OF e SKIP LOCKED
    ) RETURNING id
$$;

-- Stores a part, and says which is the first that the bundle lacks. Null if the errand is no longer this replica's, and -1
-- while the other bundles for that zone leave no room: it gets 1 GiB, or one bundle. Room is granted for all parts at once.
CREATE OR REPLACE FUNCTION troupe_put_part(
    p_errand uuid, p_incarnation uuid, p_digest text, p_parts integer, p_number integer, p_sealed bytea, p_runner bigint
) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    is_begun boolean;
    named text;
    zone bigint;
BEGIN
    SELECT it, bundle IS NOT DISTINCT FROM it, run.runner_id INTO named, is_begun, zone
    FROM errand JOIN run ON run.id = run_id JOIN job ON job.id = job_id, concat_ws(' ', fetcher, namespace, p_digest, p_parts) AS it
    WHERE errand.id = p_errand AND holder = p_incarnation AND fetcher = troupe_runner_of(p_incarnation, p_runner)
        AND answer IS NULL AND state = 'running' AND wanted <> 'commit' AND p_number < p_parts;
    IF NOT FOUND THEN
        RETURN NULL;
    ELSIF NOT is_begun THEN
        IF p_parts + (SELECT sum(parts) FROM (
            SELECT DISTINCT bundle, parts FROM errand JOIN run ON run.id = run_id
            WHERE runner_id = zone AND state = 'running' AND errand.id <> p_errand AND bundle <> named
        ) others) > 4096 THEN
            RETURN -1;
        END IF;
        UPDATE errand SET bundle = named, parts = p_parts WHERE id = p_errand;
        PERFORM troupe_drop_bundles();  -- Or one errand could leave any number of them.
    END IF;
    INSERT INTO bundle_part VALUES (named, p_number, p_sealed) ON CONFLICT DO NOTHING;
    RETURN (SELECT count(*) FROM (
        SELECT number, row_number() OVER (ORDER BY number) - 1 AS place FROM bundle_part WHERE bundle = named
    ) stored WHERE number = place);
END $$;

CREATE OR REPLACE FUNCTION troupe_answer(p_errand uuid, p_incarnation uuid, p_answer jsonb, p_runner bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    asker run;
BEGIN
    SELECT run.* INTO asker FROM errand JOIN run ON run.id = run_id
    WHERE errand.id = p_errand AND holder = p_incarnation AND fetcher = troupe_runner_of(p_incarnation, p_runner)
        AND answer IS NULL AND state = 'running';
    IF FOUND THEN
        UPDATE job SET fetched_commit = p_answer ->> 'commit'
        WHERE id = asker.job_id AND fetched_commit IS NULL AND p_answer ->> 'commit' IS NOT NULL;
        UPDATE errand SET answer = p_answer WHERE id = p_errand;
        PERFORM troupe_changed(asker.job_id) FROM errand WHERE id = p_errand AND is_slow;
        PERFORM pg_notify('troupe_stop', asker.incarnation::text);
    END IF;
END $$;
