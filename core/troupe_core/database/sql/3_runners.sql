-- What the operator and self-registering RTEs do to runners. A runner's row is locked before the scheduler.

CREATE OR REPLACE FUNCTION troupe_take_runners() RETURNS void LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock(hashtext('troupe.runners'))
$$;

CREATE OR REPLACE FUNCTION troupe_admits(r runner, p_namespace text) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT r.namespace = p_namespace OR r.allowed_namespaces && ARRAY[p_namespace, '*']
$$;

CREATE OR REPLACE FUNCTION troupe_runner_changed(p_runner bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('troupe', concat('runner ', namespace, '/', name)) FROM runner WHERE id = p_runner;
END $$;

-- Makes a runner's jobs follow a change to it. One that it may no longer take goes back to admission, unless it has started.
CREATE OR REPLACE FUNCTION troupe_reconsider(p_runner bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r runner;
    j job;
    affected bigint;
BEGIN
    SELECT * INTO r FROM runner WHERE id = p_runner FOR UPDATE;
    PERFORM troupe_take_scheduler();
    -- All at once: one by one, each would wake the next in its lock's queue, as deep as the queue is long.
    DELETE FROM lock_request USING job
    WHERE job.id = job_id AND runner_id = p_runner AND started_at IS NULL
        AND (r.gone OR r.suspended OR NOT r.approved OR NOT troupe_admits(r, job.namespace));
    FOR affected IN SELECT id FROM job WHERE runner_id = p_runner AND finished_at IS NULL ORDER BY priority DESC, id LOOP
        j := troupe_take_job(affected);
        IF j.started_at IS NULL AND j.ending IS NULL
            AND (r.gone OR NOT troupe_admits(r, j.namespace) OR j.sources_from IS DISTINCT FROM r.sources_from)
        THEN
            PERFORM troupe_unqueue(affected);
        END IF;
        PERFORM troupe_advance(affected);
    END LOOP;
    PERFORM troupe_runner_changed(p_runner);
END $$;

CREATE OR REPLACE FUNCTION troupe_remove_runner(p_runner bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM troupe_take_runners();
    PERFORM FROM runner WHERE id = p_runner AND NOT gone FOR UPDATE;
    IF FOUND THEN
        UPDATE runner SET gone = true, sealed_token = NULL WHERE id = p_runner;
        PERFORM troupe_reconsider(p_runner);
        -- Such as a request to join. Nothing refers to it, and strangers could make any number of them.
        DELETE FROM runner WHERE id = p_runner AND NOT registered
            AND NOT EXISTS (SELECT FROM replica WHERE runner_id = p_runner)
            -- In two parts, since each has its own index.
            AND NOT EXISTS (SELECT FROM job WHERE runner_id = p_runner AND finished_at IS NULL)
            AND NOT EXISTS (SELECT FROM job WHERE runner_id = p_runner AND finished_at IS NOT NULL);
    END IF;
END $$;

-- Records a Runner resource. Returns the declared runner that already has its URL and token, if there is one.
CREATE OR REPLACE FUNCTION troupe_declare_runner(p_runner jsonb, p_sealed_token bytea) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    new runner := jsonb_populate_record(NULL::runner, p_runner);
    old runner;
    twin runner;
BEGIN
    PERFORM troupe_take_runners();
    SELECT * INTO old FROM runner WHERE namespace = new.namespace AND name = new.name FOR UPDATE;
    IF old.uid = new.uid AND old.generation > new.generation THEN
        RETURN NULL;
    ELSIF new.registered THEN
        -- The RTE owns such a row. The resource steers it, and only with a generation that is news.
        IF NOT old.registered OR old.gone OR (old.uid = new.uid AND old.generation = new.generation) THEN
            RETURN NULL;
        END IF;
        SELECT 'Database', coalesce(old.url, new.url), old.fingerprint, old.sealed_token INTO new.mode, new.url, new.fingerprint, p_sealed_token;
    ELSIF new.mode = 'Database' THEN
        SELECT * INTO twin FROM runner
        WHERE url = new.url AND fingerprint = new.fingerprint AND mode = 'Database' AND NOT gone AND id IS DISTINCT FROM old.id FOR UPDATE;
        IF NOT twin.registered THEN
            RETURN twin.namespace || '/' || twin.name;
        END IF;
        PERFORM troupe_remove_runner(twin.id) WHERE twin.registered;
    END IF;

    INSERT INTO runner (namespace, name) VALUES (new.namespace, new.name) ON CONFLICT DO NOTHING;
    UPDATE runner SET uid = new.uid, generation = new.generation, mode = new.mode, url = new.url, fingerprint = new.fingerprint,
        sealed_token = p_sealed_token, registered = new.registered, is_default = new.is_default, waits = new.waits,
        suspended = new.suspended, approved = new.approved, allowed_namespaces = new.allowed_namespaces,
        join_proof = coalesce(new.join_proof, CASE WHEN (uid, fingerprint) = (new.uid, new.fingerprint) THEN join_proof END),
        -- An older operator knows neither, and must not turn them off.
        pooled = coalesce(new.pooled, pooled),
        sources_from = CASE WHEN p_runner ? 'sources_from' THEN new.sources_from ELSE sources_from END,
        created_at = new.created_at, declared_at = now(), gone = false
    WHERE namespace = new.namespace AND name = new.name RETURNING * INTO new;
    IF (old.uid, old.generation, old.gone, old.fingerprint, old.sources_from)
        IS DISTINCT FROM (new.uid, new.generation, false, new.fingerprint, new.sources_from)
    THEN
        PERFORM troupe_reconsider(new.id);
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION troupe_is_alive(r replica) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT r.state IN ('live', 'draining') AND r.heartbeat_at + r.lease > now()
$$;

-- An RTE's periodic check that its runner exists.
CREATE OR REPLACE FUNCTION troupe_register(p_url text, p_names text[], p_fingerprint text, p_sealed_token bytea)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    home text := (SELECT home FROM ledger);
    own runner;
    holder runner;
    is_new boolean := false;
BEGIN
    PERFORM troupe_take_runners();
    -- Anyone can name a URL, so outside the operator's namespace a runner must have this token, or had replicas.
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
            sources_from = NULL, trouble = NULL, gone = false, created_at = now()
        RETURNING * INTO own;
        is_new := FOUND;
    END IF;
    -- A new token takes over once no replica with the old one takes work.
    IF own.registered IS NOT TRUE OR (own.fingerprint <> p_fingerprint AND EXISTS (
        SELECT FROM replica r WHERE runner_id = own.id AND fingerprint = own.fingerprint AND state = 'live' AND troupe_is_alive(r)
    )) THEN
        RETURN;
    END IF;
    UPDATE runner SET fingerprint = p_fingerprint, sealed_token = p_sealed_token, seen_at = now() WHERE id = own.id;

    SELECT * INTO holder FROM runner WHERE namespace = own.namespace AND is_default AND NOT gone ORDER BY created_at, id LIMIT 1;
    IF holder.id IS NULL OR (
        holder.id <> own.id AND holder.registered
        -- One that has only just registered has had no time for its first heartbeat.
        AND EXISTS (SELECT FROM replica WHERE runner_id = holder.id)
        AND NOT EXISTS (SELECT FROM replica r WHERE runner_id = holder.id AND troupe_is_alive(r))
    ) THEN
        UPDATE runner SET is_default = (id = own.id) WHERE id IN (own.id, holder.id);
        PERFORM troupe_runner_changed(own.id), troupe_runner_changed(holder.id);
    END IF;
    PERFORM troupe_reconsider(own.id) WHERE is_new;
END $$;

-- Notes why a runner cannot be reached, or with null that it can.
CREATE OR REPLACE FUNCTION troupe_note_trouble(p_runner bigint, p_trouble text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE runner SET trouble = p_trouble WHERE id = p_runner AND trouble IS DISTINCT FROM p_trouble;
    IF FOUND THEN
        PERFORM troupe_take_scheduler();
        PERFORM troupe_changed(id) FROM job WHERE runner_id = p_runner AND slot_wait_since IS NOT NULL;
        PERFORM troupe_runner_changed(p_runner);
    END IF;
END $$;

-- A socket has closed, or with null has brought a heartbeat. A runner is cut off when all that take its runs are.
CREATE OR REPLACE FUNCTION troupe_note_socket(p_runner bigint, p_incarnation uuid, p_trouble text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    r runner;
BEGIN
    PERFORM troupe_commit_asynchronously();
    SELECT * INTO r FROM runner WHERE id = p_runner FOR NO KEY UPDATE;
    UPDATE replica SET connected = p_trouble IS NULL
    WHERE incarnation = p_incarnation AND runner_id = p_runner AND connected <> (p_trouble IS NULL);
    PERFORM troupe_runner_changed(p_runner) WHERE FOUND;
    -- It may have another socket already, and will then say so at once.
    PERFORM pg_notify('troupe_stop', p_incarnation::text) WHERE p_trouble IS NOT NULL;
    PERFORM troupe_note_trouble(p_runner, p_trouble) WHERE CASE WHEN NOT r.pooled THEN r.taker = p_incarnation ELSE
        EXISTS (SELECT FROM replica WHERE incarnation = p_incarnation AND state = 'live')
        AND (p_trouble IS NULL OR NOT EXISTS (
            SELECT FROM replica WHERE runner_id = p_runner AND state = 'live' AND troupe_answers(incarnation)))
    END;
END $$;
