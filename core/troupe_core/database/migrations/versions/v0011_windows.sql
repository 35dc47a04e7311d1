ALTER TABLE job
    ADD COLUMN window_labels jsonb,        -- the sets of labels by which windows select it; an empty list if none may
    ADD COLUMN start_at timestamptz,
    ADD COLUMN start_deadline timestamptz,
    ADD COLUMN hold jsonb,                 -- a `Hold` (api/holds.py), while its start time or a window holds it
    ADD COLUMN not_after timestamptz,      -- from then on no run is claimed, because a window closes or the deadline passes
    ADD COLUMN paused_since timestamptz,   -- from then on the timeout and the queue limit do not run; it may be in the future
    ADD COLUMN paused_for interval NOT NULL DEFAULT '0';  -- how long the timeout has been stopped in all

-- These tables may already exist, because restoring an older dump does not drop them.
DROP TABLE IF EXISTS maintenance_window, window_change;

CREATE TABLE maintenance_window (
    uid uuid PRIMARY KEY,
    namespace text NOT NULL,
    generation bigint NOT NULL,
    selector jsonb NOT NULL,
    allows boolean NOT NULL,               -- false for a Deny window, and for an invalid window of either type
    times tstzmultirange NOT NULL,         -- when it is open; a Deny window counts as open from known_until on
    known_until timestamptz,               -- null if all its times are known
    hold jsonb NOT NULL                    -- what the status of a job that it holds shows of it
);
CREATE INDEX maintenance_window_of_namespace ON maintenance_window (namespace);

-- The selectors of windows that have changed, until the jobs which they select have been made due.
CREATE TABLE window_change (
    namespace text NOT NULL,
    selector jsonb NOT NULL
);
