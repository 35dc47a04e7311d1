-- The changes to runners. A runner is a queue of jobs together with the RTE replicas (the processes that run Ansible) that
-- serve it. The operator copies each Runner resource into a row, and an RTE in database mode may register a row of its own.
--
-- To avoid deadlocks, lock a runner's row before the scheduler lock.

-- Serializes the creation and removal of runners, so that two cannot get the same name, or the same URL and token.
CREATE OR REPLACE FUNCTION troupe_lock_runners() RETURNS void LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock(hashtext('troupe.runners'))
$$;

-- Returns whether Jobs of this namespace may use the runner.
CREATE OR REPLACE FUNCTION troupe_admits(r runner, p_namespace text) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT r.namespace = p_namespace OR r.allowed_namespaces && ARRAY[p_namespace, '*']
$$;

CREATE OR REPLACE FUNCTION troupe_notify_runner_changed(p_runner bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('troupe', concat('runner ', namespace, '/', name)) FROM runner WHERE id = p_runner;
END $$;

-- Applies a change of a runner to its unfinished jobs. A job that may no longer use it goes back to admission, unless it has started.
CREATE OR REPLACE FUNCTION troupe_apply_runner_change(p_runner bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r runner;
    j job;
    affected bigint;
BEGIN
    SELECT * INTO r FROM runner WHERE id = p_runner FOR UPDATE;
    PERFORM troupe_lock_scheduler();
    -- The blocked jobs leave the queues of their named locks all at once. If they left one by one, each would advance the next,
    -- and the recursion would be as deep as the queue is long.
    DELETE FROM lock_request USING job
    WHERE job.id = job_id AND runner_id = p_runner AND started_at IS NULL
        AND (r.gone OR r.suspended OR NOT r.approved OR NOT troupe_admits(r, job.namespace));
    FOR affected IN SELECT id FROM job WHERE runner_id = p_runner AND finished_at IS NULL ORDER BY priority DESC, id LOOP
        j := troupe_lock_job(affected);
        IF j.started_at IS NULL AND j.ending IS NULL
            AND (r.gone OR NOT troupe_admits(r, j.namespace) OR j.sources_from IS DISTINCT FROM r.sources_from)
        THEN
            PERFORM troupe_unqueue(affected);
        END IF;
        PERFORM troupe_advance(affected);
    END LOOP;
    PERFORM troupe_notify_runner_changed(p_runner);
END $$;

-- Marks a runner as gone. Its row stays if anything refers to it, so that runs in progress can finish.
CREATE OR REPLACE FUNCTION troupe_remove_runner(p_runner bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM troupe_lock_runners();
    PERFORM FROM runner WHERE id = p_runner AND NOT gone FOR UPDATE;
    IF FOUND THEN
        UPDATE runner SET gone = true, sealed_token = NULL WHERE id = p_runner;
        PERFORM troupe_apply_runner_change(p_runner);
        -- An unused row, such as that of a request to join, is deleted, because outsiders could create any number of them.
        DELETE FROM runner WHERE id = p_runner AND NOT registered
            AND NOT EXISTS (SELECT FROM replica WHERE runner_id = p_runner)
            -- Finished and unfinished jobs are checked separately, because each kind has its own partial index.
            AND NOT EXISTS (SELECT FROM job WHERE runner_id = p_runner AND finished_at IS NULL)
            AND NOT EXISTS (SELECT FROM job WHERE runner_id = p_runner AND finished_at IS NOT NULL);
    END IF;
END $$;

-- Copies a Runner resource into its row. Replicas find their runner by URL and token, so if another Runner resource already
-- has both, nothing is stored and that runner's name is returned. A self-registered runner with both is replaced.
CREATE OR REPLACE FUNCTION troupe_declare_runner(p_runner jsonb, p_encrypted_token bytea) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    new runner := jsonb_populate_record(NULL::runner, p_runner);
    old runner;
    duplicate runner;
BEGIN
    PERFORM troupe_lock_runners();
    SELECT * INTO old FROM runner WHERE namespace = new.namespace AND name = new.name FOR UPDATE;
    IF old.uid = new.uid AND old.generation > new.generation THEN
        RETURN NULL;
    ELSIF new.registered THEN
        -- The RTE owns the mode, URL and token of a self-registered runner. A new generation of the resource sets the rest.
        IF NOT old.registered OR old.gone OR (old.uid = new.uid AND old.generation = new.generation) THEN
            RETURN NULL;
        END IF;
        SELECT 'Database', coalesce(old.url, new.url), old.fingerprint, old.sealed_token
        INTO new.mode, new.url, new.fingerprint, p_encrypted_token;
    ELSIF new.mode = 'Database' THEN
        SELECT * INTO duplicate FROM runner
        WHERE url = new.url AND fingerprint = new.fingerprint AND mode = 'Database' AND NOT gone AND id IS DISTINCT FROM old.id FOR UPDATE;
        IF NOT duplicate.registered THEN
            RETURN duplicate.namespace || '/' || duplicate.name;
        END IF;
        PERFORM troupe_remove_runner(duplicate.id) WHERE duplicate.registered;
    END IF;

    INSERT INTO runner (namespace, name) VALUES (new.namespace, new.name) ON CONFLICT DO NOTHING;
    UPDATE runner SET uid = new.uid, generation = new.generation, mode = new.mode, url = new.url, fingerprint = new.fingerprint,
        sealed_token = p_encrypted_token, registered = new.registered, is_default = new.is_default, waits = new.waits,
        suspended = new.suspended, approved = new.approved, allowed_namespaces = new.allowed_namespaces,
        join_proof = coalesce(new.join_proof, CASE WHEN (uid, fingerprint) = (new.uid, new.fingerprint) THEN join_proof END),
        engine_error = CASE WHEN uid = new.uid THEN engine_error END,
        pooled = new.pooled, sources_from = new.sources_from, created_at = new.created_at, declared_at = now(), gone = false
    WHERE namespace = new.namespace AND name = new.name RETURNING * INTO new;
    IF (old.uid, old.generation, old.gone, old.fingerprint, old.sources_from)
        IS DISTINCT FROM (new.uid, new.generation, false, new.fingerprint, new.sources_from)
    THEN
        PERFORM troupe_apply_runner_change(new.id);
    END IF;
    RETURN NULL;
END $$;

-- Returns whether the replica has not stopped and its lease has not expired.
CREATE OR REPLACE FUNCTION troupe_is_alive(r replica) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT r.state IN ('live', 'draining') AND r.heartbeat_at + r.lease > now()
$$;

-- Makes a self-registered runner the default of its namespace, if there is none, or if the default is another self-registered
-- runner whose replicas have all stopped.
CREATE OR REPLACE FUNCTION troupe_take_over_default(p_runner bigint, p_namespace text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    holder runner;
BEGIN
    SELECT * INTO holder FROM runner WHERE namespace = p_namespace AND is_default AND NOT gone ORDER BY created_at, id LIMIT 1;
    IF holder.id IS NULL OR (
        holder.id <> p_runner AND holder.registered
        -- A runner without any replica row has only just registered, and has had no time for its first heartbeat.
        AND EXISTS (SELECT FROM replica WHERE runner_id = holder.id)
        AND NOT EXISTS (SELECT FROM replica r WHERE runner_id = holder.id AND troupe_is_alive(r))
    ) THEN
        UPDATE runner SET is_default = (id = p_runner) WHERE id IN (p_runner, holder.id);
        PERFORM troupe_notify_runner_changed(p_runner), troupe_notify_runner_changed(holder.id);
    END IF;
END $$;

-- An RTE in database mode calls this periodically. If no runner has its URL, one is created in the operator's namespace,
-- with the first of p_names that is free.
CREATE OR REPLACE FUNCTION troupe_register(p_url text, p_names text[], p_fingerprint text, p_sealed_token bytea)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    home text := (SELECT home FROM ledger);
    own runner;
    is_new boolean := false;
BEGIN
    PERFORM troupe_lock_runners();
    -- Any tenant can put this URL into a Runner. So outside the operator's namespace, a runner counts only if it has this
    -- RTE's token or has had replicas.
    SELECT * INTO own FROM runner
    WHERE url = p_url AND mode = 'Database' AND NOT gone
        AND (namespace = home OR fingerprint = p_fingerprint OR EXISTS (SELECT FROM replica WHERE runner_id = runner.id))
    ORDER BY fingerprint = p_fingerprint DESC NULLS LAST LIMIT 1;
    IF NOT FOUND THEN
        INSERT INTO runner (namespace, name, url, registered)
        SELECT home, wanted, p_url, true FROM unnest(p_names) WITH ORDINALITY AS names (wanted, place)
        WHERE home IS NOT NULL AND NOT EXISTS (SELECT FROM runner WHERE namespace = home AND name = wanted AND NOT gone)
        ORDER BY place LIMIT 1
        ON CONFLICT (namespace, name) DO UPDATE SET uid = NULL, generation = 0, mode = 'Database', url = p_url, fingerprint = NULL,
            registered = true, is_default = false, waits = false, suspended = false, approved = true, allowed_namespaces = '{}',
            sources_from = NULL, trouble = NULL, engine_error = NULL, gone = false, created_at = now()
        RETURNING * INTO own;
        is_new := FOUND;
    END IF;
    -- During a token rotation, the row gets the new token only when no replica with the old one still claims runs.
    IF own.registered IS NOT TRUE OR (own.fingerprint <> p_fingerprint AND EXISTS (
        SELECT FROM replica r WHERE runner_id = own.id AND fingerprint = own.fingerprint AND state = 'live' AND troupe_is_alive(r)
    )) THEN
        RETURN;
    END IF;
    UPDATE runner SET fingerprint = p_fingerprint, sealed_token = p_sealed_token, seen_at = now() WHERE id = own.id;
    PERFORM troupe_take_over_default(own.id, own.namespace);
    PERFORM troupe_apply_runner_change(own.id) WHERE is_new;
END $$;

-- Stores why the operator cannot reach a runner, or null if it can. The status of each job that waits for a slot shows this.
CREATE OR REPLACE FUNCTION troupe_set_connection_error(p_runner bigint, p_error text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE runner SET trouble = p_error WHERE id = p_runner AND trouble IS DISTINCT FROM p_error;
    IF FOUND THEN
        PERFORM troupe_lock_scheduler();
        PERFORM troupe_mark_job_changed(id) FROM job WHERE runner_id = p_runner AND slot_wait_since IS NOT NULL;
        PERFORM troupe_notify_runner_changed(p_runner);
    END IF;
END $$;

-- Stores why none of a runner's replicas can run Ansible, or null if one can. The status of each job that waits for a slot shows this.
CREATE OR REPLACE FUNCTION troupe_set_engine_error(p_runner bigint, p_error text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE runner SET engine_error = p_error WHERE id = p_runner AND engine_error IS DISTINCT FROM p_error;
    IF FOUND THEN
        PERFORM troupe_lock_scheduler();
        PERFORM troupe_mark_job_changed(id) FROM job WHERE runner_id = p_runner AND slot_wait_since IS NOT NULL;
        PERFORM troupe_notify_runner_changed(p_runner);
    END IF;
END $$;

-- Records that a replica's socket has closed, or, if p_trouble is null, that a heartbeat has arrived on it.
-- The runner counts as disconnected when every replica that may claim its runs is.
CREATE OR REPLACE FUNCTION troupe_note_socket(p_runner bigint, p_incarnation uuid, p_trouble text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    r runner;
BEGIN
    PERFORM troupe_commit_asynchronously();
    SELECT * INTO r FROM runner WHERE id = p_runner FOR NO KEY UPDATE;
    UPDATE replica SET connected = p_trouble IS NULL
    WHERE incarnation = p_incarnation AND runner_id = p_runner AND connected <> (p_trouble IS NULL);
    PERFORM troupe_notify_runner_changed(p_runner) WHERE FOUND;
    -- The replica may have a socket to another operator. A heartbeat through that one marks it as connected again.
    PERFORM troupe_request_heartbeat(p_incarnation) WHERE p_trouble IS NOT NULL;
    PERFORM troupe_set_connection_error(p_runner, p_trouble) WHERE CASE WHEN NOT r.pooled THEN r.taker = p_incarnation ELSE
        EXISTS (SELECT FROM replica WHERE incarnation = p_incarnation AND state = 'live')
        AND (p_trouble IS NULL OR NOT EXISTS (
            SELECT FROM replica WHERE runner_id = p_runner AND state = 'live' AND troupe_is_responsive(incarnation)))
    END;
END $$;
