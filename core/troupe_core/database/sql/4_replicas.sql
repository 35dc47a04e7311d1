-- What an RTE does: heartbeat, claim, append and finish. Each may be repeated without harm.

CREATE OR REPLACE FUNCTION troupe_lose_claim(p_job bigint) RETURNS void LANGUAGE sql AS $$
    SELECT troupe_overrule(p_job, 'Abandoned', 'LedgerLost',
                           'the database has lost its record of the run; check the hosts before running it again', 1, now())
$$;

CREATE OR REPLACE FUNCTION troupe_heartbeat(p_runner bigint, p_fingerprint text, p_beat jsonb, p_key_id text DEFAULT NULL)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    me replica := jsonb_populate_record(NULL::replica, p_beat);
    held uuid[] := ARRAY(SELECT jsonb_array_elements_text(p_beat -> 'held'));
    is_first boolean := p_beat -> 'first';
    settled bigint := me.ticket;
    was replica;
    earlier replica;
    forgotten bigint;
BEGIN
    -- Each connection to a socket may claim to be a new process.
    IF NOT EXISTS (SELECT FROM replica WHERE incarnation = me.incarnation AND troupe_is_alive(replica)) AND (
        SELECT count(*) >= 50 FROM replica JOIN runner r ON r.id = runner_id
        WHERE r.id = p_runner AND mode <> 'Database' AND troupe_is_alive(replica)
    ) THEN
        RETURN jsonb_build_object('accepted', false, 'protocol', 5);
    END IF;
    -- The newest socket RTE takes a runner's new runs. An older one takes them back when that one has gone.
    UPDATE runner SET taker = me.incarnation
    WHERE id = p_runner AND mode <> 'Database' AND fingerprint = p_fingerprint AND taker IS DISTINCT FROM me.incarnation
        AND NOT (p_beat -> 'draining')::boolean
        AND (is_first OR NOT EXISTS (SELECT FROM replica r WHERE incarnation = taker AND state = 'live' AND troupe_is_alive(r)));
    PERFORM FROM runner WHERE id = p_runner FOR KEY SHARE;
    SELECT * INTO was FROM replica WHERE incarnation = me.incarnation FOR UPDATE;
    -- A socket speaks only for its own runner's replicas, and for one that a deleted runner has left.
    IF coalesce(p_runner, was.runner_id) IS NULL OR (
        was.runner_id <> p_runner AND EXISTS (SELECT FROM runner WHERE id = p_runner AND mode <> 'Database')
        AND NOT EXISTS (SELECT FROM runner WHERE id = was.runner_id AND gone AND fingerprint = p_fingerprint)
    ) THEN
        RETURN jsonb_build_object('accepted', false, 'protocol', 5, 'stop', held);
    END IF;
    me.state := CASE WHEN was.state = 'superseded' THEN 'superseded' WHEN (p_beat -> 'leaving')::boolean THEN 'gone'
                     WHEN (p_beat -> 'draining')::boolean THEN 'draining' ELSE 'live' END;
    INSERT INTO replica (incarnation, runner_id, id, state, fingerprint, key_id, max_jobs, memory, lease, version, ansible, sandbox,
                         protocol, disk)
    VALUES (me.incarnation, coalesce(p_runner, was.runner_id), me.id, me.state, p_fingerprint, p_key_id, me.max_jobs, me.memory,
            make_interval(secs => (p_beat -> 'lease_seconds')::float), me.version, me.ansible, me.sandbox, me.protocol, coalesce(me.disk, 0))
    ON CONFLICT (incarnation) DO UPDATE SET runner_id = excluded.runner_id, state = excluded.state, key_id = p_key_id, disk = excluded.disk,
        heartbeat_at = now()
    RETURNING * INTO me;
    IF (was.state, was.runner_id) IS DISTINCT FROM (me.state, me.runner_id) THEN
        PERFORM troupe_runner_changed(me.runner_id);
        -- A standby takes over with its next heartbeat, which is to be now.
        PERFORM pg_notify('troupe_stop', standby.incarnation::text) FROM runner r JOIN replica standby ON standby.runner_id = r.id
        WHERE r.id = me.runner_id AND taker = me.incarnation AND NOT pooled AND me.state <> 'live' AND standby.state = 'live';
    END IF;

    IF is_first AND me.state <> 'superseded' THEN
        FOR earlier IN
            UPDATE replica SET state = 'superseded'
            WHERE runner_id = me.runner_id AND id = me.id AND incarnation <> me.incarnation AND state <> 'superseded' RETURNING *
        LOOP
            PERFORM troupe_take_scheduler(), pg_notify('troupe_stop', earlier.incarnation::text);
            PERFORM troupe_abandon(id, 'ReplicaRestarted', format('the RTE replica %s restarted during the run', me.id),
                                   earlier.heartbeat_at + earlier.lease)
            FROM run WHERE incarnation = earlier.incarnation AND state = 'running';
        END LOOP;
    END IF;

    -- The replica has had the answer to these claims and holds them no more, so the ledger has lost how they ended.
    IF EXISTS (SELECT FROM run WHERE incarnation = me.incarnation AND state = 'running' AND ticket <= settled AND id <> ALL (held)) THEN
        PERFORM troupe_take_scheduler();
        PERFORM troupe_abandon(id, 'LedgerLost', 'the database has lost how the run ended')
        FROM run WHERE incarnation = me.incarnation AND state = 'running' AND ticket <= settled AND id <> ALL (held);
    END IF;
    -- The ledger has lost the claims of these, and would hand them out again.
    IF EXISTS (SELECT FROM run WHERE id = ANY (held) AND state IN ('blocked', 'ready')) THEN
        PERFORM troupe_take_scheduler();
        PERFORM troupe_lose_claim(job_id) FROM run JOIN job ON job.id = run.job_id
        WHERE run.id = ANY (held) AND state IN ('blocked', 'ready') AND job.runner_id = me.runner_id;
    END IF;
    -- The same for a run that has ended, or whose job the ledger has had to record anew.
    FOR forgotten IN
        SELECT DISTINCT job.id FROM jsonb_to_recordset(p_beat -> 'ran') AS ran (job uuid, slice integer, attempt integer)
        JOIN job ON job.uid = ran.job
        WHERE job.finished_at IS NULL AND coalesce(job.runner_id = me.runner_id, (
            SELECT troupe_admits(r, job.namespace) AND verified_epoch IS DISTINCT FROM troupe_epoch()
            FROM runner r, ledger WHERE r.id = me.runner_id
        )) AND NOT EXISTS (
            SELECT FROM run WHERE job_id = job.id AND slice = ran.slice AND attempt = ran.attempt AND started_at IS NOT NULL)
    LOOP
        PERFORM troupe_take_scheduler(), troupe_lose_claim(forgotten);
    END LOOP;
    IF (SELECT verified_epoch FROM ledger) IS DISTINCT FROM troupe_epoch() THEN
        INSERT INTO unrecorded_run (job, runner_id)
        SELECT DISTINCT ran.job, me.runner_id FROM jsonb_to_recordset(p_beat -> 'ran') AS ran (job uuid)
        WHERE NOT EXISTS (SELECT FROM job WHERE uid = ran.job) ORDER BY 1 ON CONFLICT DO NOTHING;
    END IF;

    RETURN jsonb_build_object('accepted', p_runner IS NOT NULL, 'protocol', 5, 'superseded', me.state = 'superseded',
                              'has_errands', EXISTS (SELECT FROM errand WHERE fetcher = me.runner_id AND answer IS NULL),
                              'lease_seconds', extract(epoch FROM me.lease), 'stop', ARRAY(
        SELECT unnest(held) EXCEPT
        SELECT run.id FROM run JOIN job ON job.id = run.job_id
        WHERE incarnation = me.incarnation AND state = 'running' AND abort_message IS NULL
    ));
END $$;

CREATE OR REPLACE FUNCTION troupe_load(r replica, OUT running bigint, OUT unreserved bigint) LANGUAGE plpgsql STABLE AS $$
BEGIN
    SELECT count(*), r.memory - coalesce(sum(memory), 0) INTO running, unreserved
    FROM run WHERE incarnation = r.incarnation AND state = 'running';
END $$;

CREATE OR REPLACE FUNCTION troupe_reserved_disk(p_incarnation uuid) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT coalesce(sum(disk), 0) FROM run WHERE incarnation = p_incarnation AND state = 'running');
END $$;

-- The best ready run that needs at most p_memory and me.disk. It looks at the head of each distinct memory, so its cost
-- does not grow with the queue. The settings pin that plan against stale statistics.
CREATE OR REPLACE FUNCTION troupe_best_run(me replica, p_key_id text, p_memory bigint, p_skipped bigint[]) RETURNS run
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    size bigint := -1;
    head run;
    best run;
BEGIN
    LOOP
        SELECT * INTO head FROM run
        WHERE state = 'ready' AND runner_id = me.runner_id AND memory > size AND memory <= p_memory AND job_id <> ALL (p_skipped)
            AND disk <= me.disk AND (SELECT protocol <= me.protocol AND coalesce(key_id = p_key_id, true) FROM job WHERE id = run.job_id)
        ORDER BY runner_id, memory, priority DESC, created_at, job_id, slice LIMIT 1;
        EXIT WHEN NOT FOUND;
        IF best.id IS NULL OR (-head.priority, head.created_at, head.job_id) < (-best.priority, best.created_at, best.job_id) THEN
            best := head;
        END IF;
        size := head.memory;
    END LOOP;
    RETURN best;
END $$;

-- The first run of this size and priority whose job nobody holds; it takes that job. Replicas that claim at once would
-- otherwise each look for the best run anew, once for every replica before them. No table's type is in its
-- signature, or an older dump, which does not know this function, could not drop that table.
CREATE OR REPLACE FUNCTION troupe_take_next_free(
    p_runner bigint, p_protocol integer, p_key_id text, p_memory bigint, p_disk bigint, p_priority integer
) RETURNS uuid LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    free uuid;
BEGIN
    SELECT id INTO free FROM run
    WHERE state = 'ready' AND runner_id = p_runner AND memory = p_memory AND disk <= p_disk AND priority = p_priority AND EXISTS (
        SELECT FROM job WHERE id = run.job_id AND protocol <= p_protocol AND coalesce(key_id = p_key_id, true)
        FOR NO KEY UPDATE SKIP LOCKED
    ) ORDER BY created_at, job_id, slice LIMIT 1;
    RETURN free;
END $$;

-- Claims one run, and returns only its id: a large answer would keep the transaction open until the client had read it.
CREATE OR REPLACE FUNCTION troupe_claim(
    p_incarnation uuid, p_ticket bigint, p_key_id text, p_runner bigint DEFAULT NULL, p_disk bigint DEFAULT 0
) RETURNS uuid LANGUAGE plpgsql AS $$
DECLARE
    me replica;
    rest replica;
    load record;
    saves boolean;
    next run;
    free uuid;
    claimed job;
    skipped bigint[] := '{}';
    patient boolean := false;
BEGIN
    SELECT * INTO me FROM replica WHERE incarnation = p_incarnation AND runner_id = coalesce(p_runner, runner_id) FOR UPDATE;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    -- A fenced run counts its lease from this call.
    UPDATE replica SET ticket = greatest(ticket, p_ticket), disk = p_disk, heartbeat_at = now() WHERE incarnation = p_incarnation;
    IF p_ticket <= me.ticket THEN
        RETURN (SELECT id FROM run WHERE incarnation = p_incarnation AND state = 'running' AND ticket = p_ticket);
    END IF;
    load := troupe_load(me);
    IF me.state <> 'live' OR (me.max_jobs > 0 AND load.running >= me.max_jobs)
        OR (SELECT verified_epoch FROM ledger) IS DISTINCT FROM troupe_epoch()
        OR NOT EXISTS (SELECT FROM runner WHERE id = me.runner_id AND fingerprint = me.fingerprint
                       AND (mode = 'Database' OR pooled OR taker = p_incarnation))
    THEN
        RETURN NULL;
    END IF;

    me.disk := p_disk;
    rest := me;
    LOOP
        next := troupe_best_run(me, p_key_id, me.memory, skipped);
        rest.disk := greatest(me.disk - troupe_reserved_disk(p_incarnation), 0);
        IF next.memory > load.unreserved OR next.disk > rest.disk THEN
            -- So that small runs cannot starve this one, the roomiest replica saves its room. The others carry on.
            saves := me.incarnation = (
                SELECT incarnation FROM replica r
                WHERE runner_id = me.runner_id AND state = 'live' AND connected AND troupe_is_alive(r)
                    AND memory >= next.memory AND disk >= next.disk
                ORDER BY sign(next.memory) * (troupe_load(r)).unreserved DESC,
                    sign(next.disk) * (disk - troupe_reserved_disk(incarnation)) DESC, incarnation LIMIT 1
            );
            rest.disk := CASE WHEN saves AND next.disk > 0 THEN 0 ELSE rest.disk END;
            next := troupe_best_run(rest, p_key_id, CASE WHEN saves AND next.memory > 0 THEN 0 ELSE load.unreserved END, skipped);
        END IF;
        IF next.id IS NULL THEN
            EXIT WHEN skipped = '{}';
            -- All that is left is in others' hands this instant. Wait for it rather than leave a slot idle.
            SELECT '{}', true INTO skipped, patient;
            CONTINUE;
        END IF;
        BEGIN
            IF patient THEN
                PERFORM FROM job WHERE id = next.job_id FOR NO KEY UPDATE;
            ELSE
                PERFORM FROM job WHERE id = next.job_id FOR NO KEY UPDATE SKIP LOCKED;
            END IF;
            IF NOT FOUND THEN
                skipped := skipped || next.job_id;
                free := troupe_take_next_free(me.runner_id, me.protocol, p_key_id, next.memory, next.disk, next.priority);
                CONTINUE WHEN free IS NULL;
                SELECT * INTO next FROM run WHERE id = free;
            END IF;
            PERFORM troupe_changed(next.job_id);
            UPDATE run SET state = 'running', incarnation = p_incarnation, replica = me.id, ticket = p_ticket, started_at = now()
            WHERE id = next.id AND state = 'ready';
            IF NOT FOUND THEN
                RAISE no_data_found;
            END IF;
            UPDATE job SET started_at = coalesce(started_at, now()), runs_started = runs_started + 1, slot_wait_since = NULL
            WHERE id = next.job_id RETURNING * INTO claimed;
            PERFORM troupe_notice_job(claimed) WHERE claimed.runs_started = 1;
            RETURN next.id;
        EXCEPTION WHEN no_data_found THEN
            NULL;  -- Another claim won. Rolling back lets go of this job, so that a claim never holds two.
        END;
    END LOOP;
    RETURN NULL;
END $$;

-- The run, if this process holds or held it. If the ledger has lost that claim, the job is ended before it runs again.
CREATE OR REPLACE FUNCTION troupe_own_run(p_run uuid, p_incarnation uuid, p_runner bigint) RETURNS run LANGUAGE plpgsql AS $$
DECLARE
    r run;
BEGIN
    SELECT * INTO r FROM run WHERE id = p_run;
    IF r.state IN ('blocked', 'ready') THEN
        PERFORM troupe_lose_claim(id) FROM job WHERE id = r.job_id AND runner_id = coalesce(p_runner, runner_id);
    ELSIF r.incarnation = p_incarnation AND (
        r.runner_id = coalesce(p_runner, r.runner_id) OR p_runner = (SELECT runner_id FROM replica WHERE incarnation = p_incarnation)
    ) THEN
        RETURN r;
    END IF;
    RETURN NULL;
END $$;

-- A socket RTE is not trusted to keep its outputs small. Past this size, a job's outputs count as too large anyway.
CREATE OR REPLACE FUNCTION troupe_has_room_for_outputs(p_job bigint, p_runner bigint) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN p_runner IS NULL OR (
        SELECT coalesce(sum(octet_length(coalesce(outputs, retried_outputs))), 0) <= 8 * 2 ^ 20 FROM run WHERE job_id = p_job);
END $$;

-- With p_runner, the events have come through a socket and hold p_bytes, of which a job may have p_most_bytes. Past that,
-- only host results and outputs are stored, which have limits of their own.
CREATE OR REPLACE FUNCTION troupe_append(
    p_run uuid, p_incarnation uuid, p_first bigint, p_events jsonb, p_revision text DEFAULT NULL, p_runner bigint DEFAULT NULL,
    p_bytes bigint DEFAULT 0, p_most_bytes bigint DEFAULT NULL, p_outputs text DEFAULT NULL
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r run;
    last bigint;
    known bigint;
    added bigint;
    is_cut boolean;
    is_followed boolean;
BEGIN
    r := troupe_own_run(p_run, p_incarnation, p_runner);
    IF r.id IS NULL OR (p_runner IS NOT NULL AND r.state <> 'running' AND NOT r.awaited) THEN
        RETURN;
    END IF;
    IF p_revision IS NOT NULL THEN
        UPDATE job SET revision = p_revision WHERE id = r.job_id AND revision IS NULL AND finished_at IS NULL;
        PERFORM troupe_changed(r.job_id) WHERE FOUND;
    END IF;
    SELECT coalesce(socket_bytes > p_most_bytes, false), followed_until > now() INTO is_cut, is_followed
    FROM feed WHERE job_id = r.job_id FOR UPDATE;
    known := (SELECT stored FROM run WHERE id = p_run) - (p_first - 1);
    IF known < 0 THEN
        PERFORM troupe_say(r.job_id, format('[%s events are missing here: the database lost them]', -known), r.slice, r.attempt)
        WHERE NOT is_cut;
        p_bytes := p_bytes + 200;
        UPDATE run SET listed = false WHERE id = p_run AND state = 'running';
        PERFORM troupe_forget(r.job_id, r.slice) WHERE FOUND;
        known := 0;
    ELSIF known >= jsonb_array_length(p_events) THEN
        RETURN;
    END IF;
    last := (SELECT last_event FROM feed WHERE job_id = r.job_id);
    INSERT INTO event (job_id, number, at, slice, attempt, seconds, failed, changed, rescued, ignored, kind, host, task, stdout, origin)
    SELECT r.job_id, last + row_number() OVER (), least(greatest(at, 'epoch'), '9000-01-01'), r.slice, r.attempt, seconds,
        failed IS TRUE, changed IS TRUE, rescued IS TRUE, ignored IS TRUE, kind, host, task, stdout, origin
    FROM ROWS FROM (jsonb_to_recordset(p_events) AS (
        at timestamptz, seconds real, failed boolean, changed boolean, rescued boolean, ignored boolean, kind text, host text,
        task text, stdout text, origin jsonb, progress jsonb
    )) WITH ORDINALITY AS e
    WHERE ordinality > known AND progress IS NULL AND NOT is_cut;
    GET DIAGNOSTICS added = ROW_COUNT;
    UPDATE feed SET last_event = last + added, socket_bytes = socket_bytes + p_bytes, filed = false
    WHERE job_id = r.job_id AND added + p_bytes > 0;
    IF is_followed AND added > 0 THEN
        PERFORM pg_notify('troupe', concat('output ', namespace, '/', name)) FROM job WHERE id = r.job_id;
    END IF;
    IF p_most_bytes IS NOT NULL AND NOT is_cut THEN
        PERFORM troupe_say(job_id, format(E'\n[output cut: it passed %sMi (SOCKET_OUTPUT_SIZE)]', p_most_bytes / 1048576), r.slice, r.attempt)
        FROM feed WHERE job_id = r.job_id AND socket_bytes > p_most_bytes;
    END IF;
    IF known + added < jsonb_array_length(p_events) THEN
        PERFORM troupe_note_progress(p_run, event -> 'progress')
        FROM jsonb_array_elements(p_events) WITH ORDINALITY AS e (event, place) WHERE place > known AND event ? 'progress';
        PERFORM troupe_bound_hosts(r.job_id) WHERE p_runner IS NOT NULL;
    END IF;
    IF p_outputs IS NOT NULL AND troupe_has_room_for_outputs(r.job_id, p_runner) THEN
        UPDATE run SET outputs = p_outputs WHERE id = p_run AND state = 'running';
    END IF;
    UPDATE run SET stored = p_first - 1 + jsonb_array_length(p_events) WHERE id = p_run;
END $$;

-- The result of a run that has already been given up changes nothing.
CREATE OR REPLACE FUNCTION troupe_finish(
    p_run uuid, p_incarnation uuid, p_events bigint, p_outcome jsonb, p_outputs text, p_outputs_if_retried text,
    p_runner bigint DEFAULT NULL
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    j job := troupe_take_job((troupe_own_run(p_run, p_incarnation, p_runner)).job_id);
    r run;
    remaining text[];
    hosts_known boolean := (p_outcome -> 'hosts_known')::boolean IS TRUE;
BEGIN
    SELECT * INTO r FROM run WHERE id = p_run AND job_id = j.id AND state = 'running';
    IF NOT FOUND THEN
        UPDATE run SET awaited = false WHERE id = p_run AND job_id = j.id AND p_runner IS NOT NULL;
        RETURN;
    END IF;
    PERFORM troupe_append(p_run, p_incarnation, p_events + 1, '[]') WHERE r.stored < p_events;
    IF r.stored < p_events AND hosts_known THEN
        PERFORM troupe_lose_results(j.id, r.slice, r.attempt);
        PERFORM troupe_recover_results(j.id, '{}', 'failed') WHERE p_outcome ->> 'ending' = 'Succeeded';
        UPDATE host_result SET result = 'pending' WHERE job_id = j.id AND slice = 0 AND host IN (
            SELECT jsonb_path_query(p_outcome, '$.slices[*].hosts[*]') #>> '{}');
    END IF;
    -- Protocol 1 sends results only here, and only for a playbook that ended by itself.
    hosts_known := hosts_known OR (p_outcome ->> 'ending' = 'Failed' AND p_outcome ->> 'reason' <> 'TimedOut');
    INSERT INTO host_result (job_id, host, slice, attempt, result, ok, changed, failed, unreachable, skipped, rescued, ignored)
    SELECT j.id, host, r.slice, r.attempt, result, ok, changed, failed, unreachable, skipped, rescued, ignored
    FROM jsonb_populate_recordset(NULL::host_result, p_outcome -> 'results')
    ON CONFLICT (job_id, host) DO UPDATE SET
        slice = excluded.slice, attempt = excluded.attempt, result = excluded.result, ok = excluded.ok,
        changed = host_result.changed + excluded.changed, failed = excluded.failed, unreachable = excluded.unreachable,
        skipped = excluded.skipped, rescued = excluded.rescued, ignored = excluded.ignored
    WHERE host_result.result <> 'ok';
    IF NOT troupe_has_room_for_outputs(j.id, p_runner) THEN
        SELECT NULL, NULL INTO p_outputs, p_outputs_if_retried;
    END IF;
    IF p_outcome ->> 'recorded_inputs' IS NOT NULL OR p_outcome -> 'left_out' <> '[]' THEN
        UPDATE job SET recorded_inputs = CASE WHEN mode = 'listing' THEN p_outcome ->> 'recorded_inputs' END,
            left_out = ARRAY(SELECT unnest(left_out) UNION SELECT jsonb_array_elements_text(p_outcome -> 'left_out') ORDER BY 1 LIMIT 100000)
        WHERE id = j.id;
    END IF;
    IF jsonb_typeof(p_outcome -> 'remaining') = 'array' THEN
        remaining := ARRAY(SELECT jsonb_array_elements_text(p_outcome -> 'remaining'));
    END IF;
    PERFORM troupe_end_run(p_run, p_outcome ->> 'ending', p_outcome ->> 'reason', p_outcome ->> 'message', NULL,
                           remaining, p_outputs, p_outputs_if_retried, hosts_known, nullif(p_outcome -> 'slices', 'null'));
    PERFORM troupe_bound_hosts(j.id) WHERE p_runner IS NOT NULL;
END $$;
