-- Holds jobs until their start time, and outside their maintenance windows. troupe_core/schedules/windows.py has the same
-- rules for clients, and works out the times that the operator stores here.
--
-- A held job's runs are blocked, so they cost a claim nothing, and its `wake_at` is the time at which it may start.
-- Only an operator wakes jobs, though. So a claim asks troupe_may_start too, and never relies on a run being ready.

-- Returns the sets of labels that windows must each allow: those that the job was queued with, and any that it has got since.
-- A new label can therefore get a job held, but no change of labels releases one that was queued with them.
CREATE OR REPLACE FUNCTION troupe_label_sets(p_queued_with jsonb, p_labels jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE
        WHEN p_queued_with IS NULL THEN '[]' || p_labels  -- An earlier release has queued the job.
        WHEN p_queued_with = '[]' OR p_queued_with @> ('[]' || p_labels) THEN p_queued_with
        ELSE p_queued_with || ((p_queued_with -> -1) || p_labels) END
$$;

-- Lists the windows that hold these sets of labels at a time: open Deny windows, and Allow windows of which none is open.
CREATE OR REPLACE FUNCTION troupe_holding_windows(p_namespace text, p_label_sets jsonb, p_at timestamptz)
RETURNS TABLE (allows boolean, times tstzmultirange, hold jsonb) LANGUAGE sql STABLE AS $$
    SELECT w.allows, w.times, w.hold FROM maintenance_window w, jsonb_array_elements(p_label_sets) AS labels
    WHERE w.namespace = p_namespace AND labels @> w.selector AND CASE WHEN NOT w.allows THEN w.times @> p_at ELSE NOT EXISTS (
        SELECT FROM maintenance_window other
        WHERE other.namespace = p_namespace AND other.allows AND labels @> other.selector AND other.times @> p_at
    ) END
$$;

-- Returns whether a run of a job with these columns may be claimed now. It reads the windows themselves, so that a new one
-- takes effect when it is committed, however many jobs have yet to be advanced. The clock is read afresh, because a claim
-- may have waited for a lock.
CREATE OR REPLACE FUNCTION troupe_may_start(p_namespace text, p_queued_with jsonb, p_labels jsonb, p_not_after timestamptz)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    moment timestamptz := clock_timestamp();
BEGIN
    IF p_not_after <= moment THEN
        RETURN false;
    ELSIF NOT troupe_has_windows(p_namespace) THEN
        RETURN true;
    END IF;
    RETURN NOT EXISTS (SELECT FROM troupe_holding_windows(p_namespace, troupe_label_sets(p_queued_with, p_labels), moment));
END $$;

CREATE OR REPLACE FUNCTION troupe_has_windows(p_namespace text) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM maintenance_window WHERE namespace = p_namespace);
END $$;

-- Returns the first period from now on in which the windows let a job with these sets of labels start, or null if there is none.
CREATE OR REPLACE FUNCTION troupe_next_allowed_period(p_namespace text, p_label_sets jsonb) RETURNS tstzrange LANGUAGE plpgsql STABLE AS $$
DECLARE
    permitted tstzmultirange := tstzmultirange(tstzrange(now(), NULL));
    allowed tstzmultirange;
    w record;
BEGIN
    FOR place IN 0 .. jsonb_array_length(p_label_sets) - 1 LOOP
        allowed := NULL;
        FOR w IN SELECT allows, times FROM maintenance_window WHERE namespace = p_namespace AND p_label_sets -> place @> selector LOOP
            IF w.allows THEN
                allowed := coalesce(allowed + w.times, w.times);
            ELSE
                permitted := permitted - w.times;
            END IF;
        END LOOP;
        permitted := coalesce(permitted * allowed, permitted);
    END LOOP;
    RETURN (SELECT unnest(permitted) LIMIT 1);
END $$;

-- Sets `hold` if windows hold the job now, and otherwise lowers `not_after` to the time at which they will.
-- An invalid window is named first, then a Deny window, and then the Allow window that will let the job go.
CREATE OR REPLACE FUNCTION troupe_apply_windows(INOUT j anyelement) LANGUAGE plpgsql STABLE AS $$
DECLARE
    label_sets jsonb := troupe_label_sets(j.window_labels, j.labels);
    period tstzrange := troupe_next_allowed_period(j.namespace, label_sets);
    holder record;
BEGIN
    IF period @> now() THEN
        j.not_after := least(j.not_after, upper(period));
        RETURN;
    END IF;
    SELECT * INTO holder FROM troupe_holding_windows(j.namespace, label_sets, now())
    ORDER BY hold ? 'invalid' DESC, allows, (allows AND times @> lower(period)) IS NOT TRUE, (hold ->> 'window') COLLATE "C" LIMIT 1;
    j.hold := holder.hold || jsonb_build_object('until', lower(period));
    -- The job is also looked at again when the window that it names stops holding it, and when more times are known.
    j.wake_at := least(
        lower(period),
        CASE WHEN NOT holder.allows THEN lower(tstzmultirange(tstzrange(now(), NULL)) - holder.times) END,
        (SELECT min(known_until) FROM maintenance_window WHERE namespace = j.namespace AND known_until > now()));
END $$;

-- This is a step of troupe_advance for a job that has a waiting run. It sets `hold` and `not_after`, and adds the hold to what
-- troupe_find_blocker has found. Only a suspension comes before it.
CREATE OR REPLACE FUNCTION troupe_find_hold(INOUT j anyelement) LANGUAGE plpgsql AS $$
BEGIN
    j.not_after := CASE WHEN j.started_at IS NULL THEN j.start_deadline END;
    IF j.start_at > now() THEN
        j.hold := jsonb_build_object('until', j.start_at);
        j.wake_at := j.start_at;
    ELSIF troupe_has_windows(j.namespace) THEN
        j := troupe_apply_windows(j);
    END IF;
    IF j.hold IS NOT NULL AND NOT j.suspended THEN
        j.blocker := CASE WHEN j.hold ? 'window' THEN 'OutsideWindow' ELSE 'WaitingForStartTime' END;
    END IF;
END $$;

-- Takes the time since `paused_since` off the job's timeout and off its wait for a slot. That time is set in advance to when
-- the job's window closes, so the clocks stop then even if no operator is running.
CREATE OR REPLACE FUNCTION troupe_deduct_pause(INOUT j anyelement) LANGUAGE plpgsql AS $$
BEGIN
    j.slot_wait_since := j.slot_wait_since + (now() - j.paused_since);
    IF j.started_at IS NOT NULL THEN
        j.paused_for := j.paused_for + make_interval(secs => extract(epoch FROM now() - j.paused_since));
    END IF;
END $$;

-- When one job leaves the queues of its named locks because it may not start, this removes the others that may not either.
-- If they left one by one, each would advance the next, and the recursion would be as deep as the queue is long.
-- All of them are due, or soon will be, so the operator advances them afterwards.
CREATE OR REPLACE FUNCTION troupe_drop_held_lock_requests(j anyelement) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM lock_request WHERE job_id = j.id) THEN
        DELETE FROM lock_request WHERE job_id IN (
            SELECT other.id FROM lock_request request JOIN job other ON other.id = request.job_id
            WHERE request.namespace = j.namespace AND request.name = ANY (j.locks) AND NOT request.held AND other.started_at IS NULL
                AND NOT troupe_may_start(other.namespace, other.window_labels, other.labels, other.not_after));
    END IF;
END $$;

-- Stores p_windows, a list of rows, and removes the windows in p_removed. An older generation never replaces a newer one.
-- More times for the same generation concern no job, unless the stored ones were about to run out.
CREATE OR REPLACE FUNCTION troupe_store_windows(p_windows jsonb, p_removed uuid[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    new maintenance_window;
    old maintenance_window;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('troupe.windows'));
    WITH removed AS (DELETE FROM maintenance_window WHERE uid = ANY (p_removed) RETURNING namespace, selector)
    INSERT INTO window_change SELECT * FROM removed;
    FOR new IN SELECT * FROM jsonb_populate_recordset(NULL::maintenance_window, p_windows) LOOP
        SELECT * INTO old FROM maintenance_window WHERE uid = new.uid;
        CONTINUE WHEN old.generation > new.generation;
        DELETE FROM maintenance_window WHERE uid = new.uid;
        INSERT INTO maintenance_window SELECT (new).*;
        IF (old.generation, old.hold) IS DISTINCT FROM (new.generation, new.hold) OR old.known_until < now() + '1 minute' THEN
            INSERT INTO window_change VALUES (new.namespace, new.selector), (new.namespace, coalesce(old.selector, new.selector));
        END IF;
    END LOOP;
END $$;

-- Makes the jobs due that a changed window selects, or used to. The caller holds the scheduler lock.
-- This must follow the commit of the change, and include jobs that are not queued yet. A transaction that has read the old
-- windows then either has ended, or has locked a row that this statement waits for.
CREATE OR REPLACE FUNCTION troupe_wake_selected_jobs() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    change record;
BEGIN
    FOR change IN WITH changes AS (DELETE FROM window_change RETURNING *) SELECT DISTINCT * FROM changes LOOP
        UPDATE job SET wake_at = now()
        WHERE finished_at IS NULL AND namespace = change.namespace AND wake_at IS DISTINCT FROM now()
            AND (queued_at IS NULL OR troupe_label_sets(window_labels, labels) @> ('[]' || change.selector));
    END LOOP;
END $$;
