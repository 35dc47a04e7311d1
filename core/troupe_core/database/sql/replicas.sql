-- The calls of an RTE replica, which is a process that runs Ansible: troupe_heartbeat, troupe_claim, troupe_append and
-- troupe_finish. Each may be repeated after a lost reply. Their names and arguments must stay stable (see ../migrate.py).
--
-- An incarnation is the random id of one process. A run is one attempt at a job, or at one slice of its hosts.
-- A replica in a socket mode is not trusted: the operator calls for it, and passes p_runner to confine it to its own runner.

-- Asks a replica to send a heartbeat now. The reply to that heartbeat tells it what has changed, such as a run to stop.
CREATE OR REPLACE FUNCTION troupe_request_heartbeat(p_incarnation uuid) RETURNS void LANGUAGE sql AS $$
    SELECT pg_notify('troupe_stop', p_incarnation::text)
$$;

-- Heartbeats.

-- Limits how many replicas a socket runner has, because each new connection may claim to be another process.
CREATE OR REPLACE FUNCTION troupe_has_room_for_replica(p_runner bigint, p_incarnation uuid) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM replica WHERE incarnation = p_incarnation AND troupe_is_alive(replica)) OR (
        SELECT count(*) < troupe_max_socket_replicas() FROM replica JOIN runner r ON r.id = runner_id
        WHERE r.id = p_runner AND mode <> 'Database' AND troupe_is_alive(replica)
    );
END $$;

-- Unless a socket runner is pooled, only its active replica (`taker`) claims runs. A replica that has just started becomes
-- the active one. Any other replica does so only once the active one has stopped or is draining.
CREATE OR REPLACE FUNCTION troupe_choose_active_replica(p_runner bigint, p_fingerprint text, p_incarnation uuid, p_is_first boolean)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE runner SET taker = p_incarnation
    WHERE id = p_runner AND mode <> 'Database' AND fingerprint = p_fingerprint AND taker IS DISTINCT FROM p_incarnation
        AND (p_is_first OR NOT EXISTS (SELECT FROM replica r WHERE incarnation = taker AND state = 'live' AND troupe_is_alive(r)));
END $$;

-- Inserts or updates the replica's row, which renews its lease, and replaces `me` with the stored row.
-- `me` becomes null if the replica has no runner, or if it belongs to another runner than the socket that it uses.
CREATE OR REPLACE FUNCTION troupe_store_replica(INOUT me anyelement) LANGUAGE plpgsql AS $$
DECLARE
    old replica;
BEGIN
    PERFORM FROM runner WHERE id = me.runner_id FOR KEY SHARE;
    SELECT * INTO old FROM replica WHERE incarnation = me.incarnation FOR UPDATE;
    -- A replica behind a socket may move to another runner only if its own was deleted and had the same token.
    IF coalesce(me.runner_id, old.runner_id) IS NULL OR (
        old.runner_id <> me.runner_id AND EXISTS (SELECT FROM runner WHERE id = me.runner_id AND mode <> 'Database')
        AND NOT EXISTS (SELECT FROM runner WHERE id = old.runner_id AND gone AND fingerprint = me.fingerprint)
    ) THEN
        me := NULL;
        RETURN;
    END IF;
    INSERT INTO replica (incarnation, runner_id, id, state, fingerprint, key_id, max_jobs, memory, lease, version, ansible, sandbox,
                         protocol, disk, python, engine_error)
    VALUES (me.incarnation, coalesce(me.runner_id, old.runner_id), me.id, CASE WHEN old.state = 'superseded' THEN old.state ELSE me.state END,
            me.fingerprint, me.key_id, me.max_jobs, me.memory, me.lease, me.version, me.ansible, me.sandbox, me.protocol, coalesce(me.disk, 0),
            me.python, me.engine_error)
    ON CONFLICT (incarnation) DO UPDATE SET runner_id = excluded.runner_id, state = excluded.state, key_id = excluded.key_id,
        disk = excluded.disk, memory = excluded.memory, ansible = excluded.ansible, python = excluded.python, sandbox = excluded.sandbox,
        engine_error = excluded.engine_error, heartbeat_at = now()
    RETURNING * INTO me;
    IF (old.state, old.runner_id, old.engine_error) IS DISTINCT FROM (me.state, me.runner_id, me.engine_error) THEN
        PERFORM troupe_notify_runner_changed(me.runner_id);
        -- If the active replica stops claiming, a standby takes over with its next heartbeat, so that is requested now.
        PERFORM troupe_request_heartbeat(standby.incarnation) FROM runner r JOIN replica standby ON standby.runner_id = r.id
        WHERE r.id = me.runner_id AND taker = me.incarnation AND NOT pooled AND me.state <> 'live' AND standby.state = 'live';
    END IF;
END $$;

-- A replica that has restarted has a new incarnation under its old id. This abandons the runs of the earlier processes.
CREATE OR REPLACE FUNCTION troupe_supersede_earlier_processes(me anyelement) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    earlier replica;
BEGIN
    FOR earlier IN
        UPDATE replica SET state = 'superseded'
        WHERE runner_id = me.runner_id AND id = me.id AND incarnation <> me.incarnation AND state <> 'superseded' RETURNING *
    LOOP
        PERFORM troupe_lock_scheduler(), troupe_request_heartbeat(earlier.incarnation);
        PERFORM troupe_abandon_run(id, 'ReplicaRestarted', format('the RTE replica %s restarted during the run', me.id),
                                   earlier.heartbeat_at + earlier.lease)
        FROM run WHERE incarnation = earlier.incarnation AND state = 'running';
    END LOOP;
END $$;

-- Renews a replica's lease, and tells it which of its runs to stop. p_beat is a Heartbeat, and the result is a HeartbeatReply
-- (protocol/link). p_runner is null if no runner has the replica's URL and token; the replica can then only finish its runs.
CREATE OR REPLACE FUNCTION troupe_heartbeat(p_runner bigint, p_fingerprint text, p_beat jsonb, p_key_id text DEFAULT NULL)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    me replica := jsonb_populate_record(NULL::replica, p_beat);
    held uuid[] := ARRAY(SELECT jsonb_array_elements_text(p_beat -> 'held'));
    is_first boolean := p_beat -> 'first';
    -- A replica of the last release counts as draining: it finishes its runs and claims no more. So does a replica
    -- whose engine cannot run Ansible, until a later heartbeat says that it can.
    is_draining boolean := (p_beat -> 'draining')::boolean OR me.protocol < troupe_protocol() OR me.engine_error IS NOT NULL;
    reply jsonb := jsonb_build_object('accepted', false, 'protocol', troupe_protocol());
BEGIN
    IF NOT troupe_has_room_for_replica(p_runner, me.incarnation) THEN
        RETURN reply;
    END IF;
    PERFORM troupe_choose_active_replica(p_runner, p_fingerprint, me.incarnation, is_first) WHERE NOT is_draining;
    SELECT p_runner, p_fingerprint, p_key_id, make_interval(secs => (p_beat -> 'lease_seconds')::float),
        CASE WHEN (p_beat -> 'leaving')::boolean THEN 'gone' WHEN is_draining THEN 'draining' ELSE 'live' END
    INTO me.runner_id, me.fingerprint, me.key_id, me.lease, me.state;
    me := troupe_store_replica(me);
    IF me.incarnation IS NULL THEN
        RETURN reply || jsonb_build_object('stop', held);
    END IF;
    PERFORM troupe_supersede_earlier_processes(me) WHERE is_first AND me.state <> 'superseded';
    PERFORM troupe_check_heartbeat(me.incarnation, me.runner_id, (p_beat -> 'ticket')::bigint, held, p_beat -> 'ran');
    RETURN reply || jsonb_build_object(
        'accepted', p_runner IS NOT NULL,
        'superseded', me.state = 'superseded',
        'has_errands', EXISTS (SELECT FROM errand WHERE fetcher = me.runner_id AND answer IS NULL),
        'lease_seconds', extract(epoch FROM me.lease),
        'stop', ARRAY(SELECT unnest(held) EXCEPT
                      SELECT run.id FROM run JOIN job ON job.id = run.job_id
                      WHERE incarnation = me.incarnation AND state = 'running' AND abort_message IS NULL)
    );
END $$;

-- Claims.

-- Returns how many runs a replica holds, and how much of its memory they have not reserved.
CREATE OR REPLACE FUNCTION troupe_replica_load(r anyelement, OUT running bigint, OUT unreserved bigint) LANGUAGE plpgsql STABLE AS $$
BEGIN
    SELECT count(*), r.memory - coalesce(sum(memory), 0) INTO running, unreserved
    FROM run WHERE incarnation = r.incarnation AND state = 'running';
END $$;

CREATE OR REPLACE FUNCTION troupe_reserved_disk(p_incarnation uuid) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT coalesce(sum(disk), 0) FROM run WHERE incarnation = p_incarnation AND state = 'running');
END $$;

-- Returns the ready run with the highest priority, and then the oldest, that fits into p_memory and p_disk, may start now, and
-- whose inputs the replica can decrypt. The function reads one index entry for each distinct memory size, so its cost does not
-- grow with the queue. The planner settings force that plan even when the statistics are stale.
CREATE OR REPLACE FUNCTION troupe_find_best_run(p_runner bigint, p_key_id text, p_memory bigint, p_disk bigint, p_skipped_jobs bigint[])
RETURNS record LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    size bigint := -1;
    head run;
    best run;
BEGIN
    LOOP
        SELECT * INTO head FROM run
        WHERE state = 'ready' AND runner_id = p_runner AND memory > size AND memory <= p_memory AND job_id <> ALL (p_skipped_jobs)
            AND disk <= p_disk AND (
                SELECT coalesce(key_id = p_key_id, true) AND troupe_may_start(namespace, window_labels, labels, not_after)
                FROM job WHERE id = run.job_id)
        ORDER BY runner_id, memory, priority DESC, created_at, job_id, slice LIMIT 1;
        EXIT WHEN NOT FOUND;
        IF best.id IS NULL OR (-head.priority, head.created_at, head.job_id) < (-best.priority, best.created_at, best.job_id) THEN
            best := head;
        END IF;
        size := head.memory;
    END LOOP;
    RETURN best;
END $$;

-- Returns the run that this replica should claim next. If the best run has to wait for memory or disk, a stream of smaller runs
-- could starve it. So the replica with the most room then claims nothing that needs that resource, while the others carry on.
CREATE OR REPLACE FUNCTION troupe_choose_run(me anyelement, p_key_id text, p_free_memory bigint, p_skipped_jobs bigint[])
RETURNS record LANGUAGE plpgsql AS $$
DECLARE
    best run := troupe_find_best_run(me.runner_id, p_key_id, me.memory, me.disk, p_skipped_jobs);
    free_disk bigint := greatest(me.disk - troupe_reserved_disk(me.incarnation), 0);
    has_most_room boolean;
BEGIN
    IF best.memory > p_free_memory OR best.disk > free_disk THEN
        has_most_room := me.incarnation = (
            SELECT incarnation FROM replica r
            WHERE runner_id = me.runner_id AND state = 'live' AND connected AND troupe_is_alive(r)
                AND memory >= best.memory AND disk >= best.disk
            ORDER BY sign(best.memory) * (troupe_replica_load(r)).unreserved DESC,
                sign(best.disk) * (disk - troupe_reserved_disk(incarnation)) DESC, incarnation LIMIT 1
        );
        best := troupe_find_best_run(me.runner_id, p_key_id,
            CASE WHEN has_most_room AND best.memory > 0 THEN 0 ELSE p_free_memory END,
            CASE WHEN has_most_room AND best.disk > 0 THEN 0 ELSE free_disk END, p_skipped_jobs);
    END IF;
    RETURN best;
END $$;

-- Finds the first ready run of this size and priority whose job no other transaction has locked, locks that job, and returns
-- the run's id. Without this shortcut, replicas that claim at the same time would each search again for every one ahead of them.
CREATE OR REPLACE FUNCTION troupe_lock_equivalent_run(p_runner bigint, p_key_id text, p_memory bigint, p_disk bigint, p_priority integer)
RETURNS uuid LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    unlocked uuid;
BEGIN
    SELECT id INTO unlocked FROM run
    WHERE state = 'ready' AND runner_id = p_runner AND memory = p_memory AND disk <= p_disk AND priority = p_priority AND EXISTS (
        SELECT FROM job WHERE id = run.job_id AND coalesce(key_id = p_key_id, true)
            AND troupe_may_start(namespace, window_labels, labels, not_after) FOR NO KEY UPDATE SKIP LOCKED
    ) ORDER BY created_at, job_id, slice LIMIT 1;
    RETURN unlocked;
END $$;

-- Gives a ready run to the replica. The caller has locked the run's job. Raises no_data_found if another claim was faster.
CREATE OR REPLACE FUNCTION troupe_start_run(me anyelement, p_ticket bigint, p_run uuid, p_job bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    j job;
BEGIN
    PERFORM troupe_mark_job_changed(p_job);
    UPDATE run SET state = 'running', incarnation = me.incarnation, replica = me.id, ticket = p_ticket, started_at = now(),
        ansible = me.ansible
    WHERE id = p_run AND state = 'ready';
    IF NOT FOUND THEN
        RAISE no_data_found;
    END IF;
    UPDATE job SET started_at = coalesce(started_at, now()), runs_started = runs_started + 1, slot_wait_since = NULL, paused_since = NULL
    WHERE id = p_job RETURNING * INTO j;
    PERFORM troupe_queue_job_notification(j) WHERE j.runs_started = 1;
END $$;

-- Starts the next run that fits this replica and returns its id, or null if there is none.
CREATE OR REPLACE FUNCTION troupe_start_next_run(me anyelement, p_ticket bigint, p_key_id text, p_free_memory bigint)
RETURNS uuid LANGUAGE plpgsql AS $$
DECLARE
    next run;
    equivalent uuid;
    skipped_jobs bigint[] := '{}';
    waits_for_lock boolean := false;
BEGIN
    LOOP
        next := troupe_choose_run(me, p_key_id, p_free_memory, skipped_jobs);
        IF next.id IS NULL THEN
            EXIT WHEN skipped_jobs = '{}';
            -- Other transactions have locked every job that is left. Waiting for them is better than leaving a slot idle.
            SELECT '{}', true INTO skipped_jobs, waits_for_lock;
            CONTINUE;
        END IF;
        BEGIN
            IF waits_for_lock THEN
                PERFORM FROM job WHERE id = next.job_id FOR NO KEY UPDATE;
                -- A window may have closed during the wait.
                IF (SELECT NOT troupe_may_start(namespace, window_labels, labels, not_after) FROM job WHERE id = next.job_id) THEN
                    RAISE no_data_found;
                END IF;
            ELSE
                PERFORM FROM job WHERE id = next.job_id FOR NO KEY UPDATE SKIP LOCKED;
            END IF;
            IF NOT FOUND THEN
                skipped_jobs := skipped_jobs || next.job_id;
                equivalent := troupe_lock_equivalent_run(me.runner_id, p_key_id, next.memory, next.disk, next.priority);
                CONTINUE WHEN equivalent IS NULL;
                SELECT * INTO next FROM run WHERE id = equivalent;
            END IF;
            PERFORM troupe_start_run(me, p_ticket, next.id, next.job_id);
            RETURN next.id;
        EXCEPTION WHEN no_data_found THEN
            NULL;  -- Rolling back this block unlocks the job. A claim must never lock two jobs, or it could deadlock.
        END;
    END LOOP;
    RETURN NULL;
END $$;

-- Claims one run. A replica numbers its claims with p_ticket, and a repeated ticket gets the same run and claims nothing new.
-- Only the run's id is returned, because a large result would keep the transaction open until the client had read it.
CREATE OR REPLACE FUNCTION troupe_claim(
    p_incarnation uuid, p_ticket bigint, p_key_id text, p_runner bigint DEFAULT NULL, p_disk bigint DEFAULT 0
) RETURNS uuid LANGUAGE plpgsql AS $$
DECLARE
    me replica;
    load record;
BEGIN
    SELECT * INTO me FROM replica WHERE incarnation = p_incarnation AND runner_id = coalesce(p_runner, runner_id) FOR UPDATE;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    -- A claim renews the lease, because the replica counts the new run's lease from this call.
    UPDATE replica SET ticket = greatest(ticket, p_ticket), disk = p_disk, heartbeat_at = now() WHERE incarnation = p_incarnation;
    IF p_ticket <= me.ticket THEN
        RETURN (SELECT id FROM run WHERE incarnation = p_incarnation AND state = 'running' AND ticket = p_ticket);
    END IF;
    load := troupe_replica_load(me);
    -- The protocol is checked too, because a replica of the last release is still live until its first heartbeat after an upgrade.
    IF me.state <> 'live' OR me.protocol < troupe_protocol() OR (me.max_jobs > 0 AND load.running >= me.max_jobs)
        OR NOT troupe_is_verified()
        OR NOT EXISTS (SELECT FROM runner WHERE id = me.runner_id AND fingerprint = me.fingerprint
                       AND (mode = 'Database' OR pooled OR taker = p_incarnation))
    THEN
        RETURN NULL;
    END IF;
    me.disk := p_disk;
    RETURN troupe_start_next_run(me, p_ticket, p_key_id, load.unreserved);
END $$;

-- Output and results.

-- Limits the outputs (set_stats) that an untrusted replica can store. Past this size, status would not show them anyway.
CREATE OR REPLACE FUNCTION troupe_has_room_for_outputs(p_job bigint, p_runner bigint) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN p_runner IS NULL OR (
        SELECT coalesce(sum(octet_length(coalesce(outputs, retried_outputs))), 0) <= troupe_max_job_outputs_bytes()
        FROM run WHERE job_id = p_job);
END $$;

-- Adds the events of run r to its job's output, except the first p_skipped and those that only carry progress. Returns how many.
CREATE OR REPLACE FUNCTION troupe_insert_events(r anyelement, p_events jsonb, p_skipped bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    last bigint := (SELECT last_event FROM feed WHERE job_id = r.job_id);
    added bigint;
BEGIN
    INSERT INTO event (job_id, number, at, slice, attempt, seconds, failed, changed, rescued, ignored, kind, host, task, stdout, origin)
    SELECT r.job_id, last + row_number() OVER (), least(greatest(at, 'epoch'), '9000-01-01'), r.slice, r.attempt, seconds,
        failed IS TRUE, changed IS TRUE, rescued IS TRUE, ignored IS TRUE, kind, host, task, stdout, origin
    FROM ROWS FROM (jsonb_to_recordset(p_events) AS (
        at timestamptz, seconds real, failed boolean, changed boolean, rescued boolean, ignored boolean, kind text, host text,
        task text, stdout text, origin jsonb, progress jsonb
    )) WITH ORDINALITY AS e
    WHERE ordinality > p_skipped AND progress IS NULL;
    GET DIAGNOSTICS added = ROW_COUNT;
    RETURN added;
END $$;

-- Stores a batch of a run's events. p_first numbers the first one within the run, so that a repeated event is stored once.
-- A batch from a socket has p_bytes, and a job may receive p_most_bytes in all. Past that limit the output is dropped, and only
-- host results and outputs (set_stats) are stored, since they have limits of their own.
CREATE OR REPLACE FUNCTION troupe_append(
    p_run uuid, p_incarnation uuid, p_first bigint, p_events jsonb, p_revision text DEFAULT NULL, p_runner bigint DEFAULT NULL,
    p_bytes bigint DEFAULT 0, p_most_bytes bigint DEFAULT NULL, p_outputs text DEFAULT NULL, p_inventory_revisions jsonb DEFAULT NULL
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    is_claimed boolean := troupe_check_claim(p_run, p_incarnation, p_runner);
    r run;
    repeated bigint;
    added bigint;
    is_cut boolean;
    is_followed boolean;
BEGIN
    SELECT * INTO r FROM run WHERE id = p_run AND is_claimed AND (p_runner IS NULL OR state = 'running' OR awaited);
    IF NOT FOUND THEN
        RETURN;
    ELSIF p_revision IS NOT NULL OR p_inventory_revisions IS NOT NULL THEN
        -- All of a job's commits are stored once and together, so that no later run mixes older and newer ones.
        UPDATE job SET revision = p_revision, inventory_revisions = p_inventory_revisions
        WHERE id = r.job_id AND revision IS NULL AND inventory_revisions IS NULL AND finished_at IS NULL;
        PERFORM troupe_mark_job_changed(r.job_id) WHERE FOUND;
    END IF;
    SELECT coalesce(socket_bytes > p_most_bytes, false), followed_until > now() INTO is_cut, is_followed
    FROM feed WHERE job_id = r.job_id FOR UPDATE;
    repeated := (SELECT stored FROM run WHERE id = p_run) - (p_first - 1);
    IF repeated < 0 THEN
        PERFORM troupe_mark_events_lost(r, -repeated, p_silently => is_cut);
        SELECT 0, p_bytes + 200 INTO repeated, p_bytes;  -- The line that marks the gap counts towards the limit.
    ELSIF repeated >= jsonb_array_length(p_events) THEN
        RETURN;
    END IF;
    added := CASE WHEN is_cut THEN 0 ELSE troupe_insert_events(r, p_events, repeated) END;
    UPDATE feed SET last_event = last_event + added, socket_bytes = socket_bytes + p_bytes, filed = false
    WHERE job_id = r.job_id AND added + p_bytes > 0;
    IF is_followed AND added > 0 THEN
        PERFORM pg_notify('troupe', concat('output ', namespace, '/', name)) FROM job WHERE id = r.job_id;
    END IF;
    IF repeated + added < jsonb_array_length(p_events) THEN
        PERFORM troupe_store_artifact_part(r, event #> '{progress,artifact}', p_most_bytes)
        FROM jsonb_array_elements(p_events) WITH ORDINALITY AS e (event, place) WHERE place > repeated AND event -> 'progress' ? 'artifact';
    END IF;
    IF p_most_bytes IS NOT NULL AND NOT is_cut THEN
        PERFORM troupe_add_output_line(job_id, format(E'\n[output cut: it passed %sMi (SOCKET_OUTPUT_SIZE)]', p_most_bytes / 1048576), r.slice, r.attempt)
        FROM feed WHERE job_id = r.job_id AND socket_bytes > p_most_bytes;
    END IF;
    IF repeated + added < jsonb_array_length(p_events) THEN
        PERFORM troupe_store_progress(p_run, event -> 'progress')
        FROM jsonb_array_elements(p_events) WITH ORDINALITY AS e (event, place)
        WHERE place > repeated AND event ? 'progress' AND NOT event -> 'progress' ? 'artifact';
        PERFORM troupe_check_host_limit(r.job_id) WHERE p_runner IS NOT NULL;
    END IF;
    IF p_outputs IS NOT NULL AND troupe_has_room_for_outputs(r.job_id, p_runner) THEN
        UPDATE run SET outputs = p_outputs WHERE id = p_run AND state = 'running';
    END IF;
    UPDATE run SET stored = p_first - 1 + jsonb_array_length(p_events) WHERE id = p_run;
END $$;

-- Stores how a run ended. p_outcome is an Outcome (protocol/link), and p_events is how many events the run has sent.
-- The result of a run that has already been abandoned changes nothing, except that a socket may send no more of its output.
CREATE OR REPLACE FUNCTION troupe_finish(
    p_run uuid, p_incarnation uuid, p_events bigint, p_outcome jsonb, p_outputs text, p_outputs_if_retried text,
    p_runner bigint DEFAULT NULL
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    j job;
    r run;
    hosts_known boolean := (p_outcome -> 'hosts_known')::boolean IS TRUE;
    slices jsonb := nullif(p_outcome -> 'slices', 'null');
BEGIN
    IF NOT troupe_check_claim(p_run, p_incarnation, p_runner) THEN
        RETURN;
    END IF;
    j := troupe_lock_job((SELECT job_id FROM run WHERE id = p_run));
    SELECT * INTO r FROM run WHERE id = p_run AND state = 'running';
    IF NOT FOUND THEN
        UPDATE run SET awaited = false WHERE id = p_run AND p_runner IS NOT NULL;
        RETURN;
    END IF;
    PERFORM troupe_mark_last_events_lost(r, p_events, p_outcome) WHERE r.stored < p_events;
    IF j.slice_size IS NOT NULL AND r.slice = 0 AND p_outcome ->> 'ending' = 'Succeeded' AND slices IS NULL AND NOT hosts_known THEN
        -- The run that plans a sliced job has delivered no plan. The job would otherwise succeed without running any host.
        p_outcome := p_outcome || jsonb_build_object('ending', 'Failed', 'reason', 'RteError', 'message', 'the RTE did not send the slices');
    END IF;
    IF NOT troupe_has_room_for_outputs(j.id, p_runner) THEN
        SELECT NULL, NULL INTO p_outputs, p_outputs_if_retried;
    END IF;
    IF p_outcome ->> 'recorded_inputs' IS NOT NULL OR p_outcome -> 'left_out' <> '[]' THEN
        UPDATE job SET recorded_inputs = CASE WHEN mode = 'listing' THEN p_outcome ->> 'recorded_inputs' END,
            left_out = ARRAY(SELECT unnest(left_out) UNION SELECT jsonb_array_elements_text(p_outcome -> 'left_out')
                             ORDER BY 1 LIMIT troupe_max_hosts())
        WHERE id = j.id;
    END IF;
    PERFORM troupe_end_run(p_run, p_outcome ->> 'ending', p_outcome ->> 'reason', p_outcome ->> 'message', NULL,
                           p_outputs, p_outputs_if_retried, hosts_known, slices, (p_outcome -> 'playbook_stopped')::boolean);
    PERFORM troupe_check_host_limit(j.id) WHERE p_runner IS NOT NULL;
END $$;
