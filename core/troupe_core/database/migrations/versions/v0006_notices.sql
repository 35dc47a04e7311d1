-- In the order in which transitions lock these tables. No statement rewrites one.
ALTER TABLE runner
    ADD down_since timestamptz;                       -- it should have a replica, and has none

CREATE INDEX job_of_cron_job ON job (namespace, cron_job, finished_at) WHERE cron_job <> '' AND finished_at IS NOT NULL;

ALTER TABLE run
    ADD position jsonb;                               -- its play and task, and how many hosts are through with that

ALTER TABLE launch
    ADD scope text;                                   -- stands for its hosts, tags and check mode, if it has any
CREATE INDEX launch_of_template ON launch (namespace, template, finished_at) WHERE finished_at IS NOT NULL;

-- Restoring an older dump leaves these tables behind.
DROP TABLE IF EXISTS notifier, notice, delivery;

CREATE TABLE notifier (
    uid text PRIMARY KEY,
    namespace text NOT NULL,
    name text NOT NULL,
    generation bigint NOT NULL,
    occasions text[] NOT NULL,
    selector jsonb NOT NULL,
    since timestamptz NOT NULL,
    UNIQUE (namespace, name)
);

-- The outbox. No foreign key: its check would have a transition wait for a change to the notifier.
CREATE TABLE notice (
    notifier text NOT NULL,
    id uuid NOT NULL,                                 -- follows from what it tells, so that a repeat has the same
    occasions text[] NOT NULL,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    kind text NOT NULL,
    namespace text NOT NULL,
    name text NOT NULL,
    uid text NOT NULL,
    detail text,                                      -- a gate's step, or what went wrong with a schedule or a runner
    served text[] NOT NULL DEFAULT '{}',              -- the destinations that have it
    settled boolean NOT NULL DEFAULT false,           -- all have; the row stays, so that it is not told again
    PRIMARY KEY (notifier, id)
);
CREATE INDEX notice_pending ON notice (notifier, at) WHERE NOT settled;
CREATE INDEX notice_age ON notice (at);

-- What a webhook has launched for: a signed body, one firing of an alert, or a sender's own key.
CREATE TABLE delivery (
    hook text NOT NULL,                               -- namespace/template/name
    key text NOT NULL,
    launch text NOT NULL,
    launched boolean NOT NULL DEFAULT false,
    at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (hook, key)
);
CREATE INDEX delivery_recent ON delivery (hook, at);
CREATE INDEX delivery_of_launch ON delivery (hook, launch);
CREATE INDEX delivery_age ON delivery (at);
