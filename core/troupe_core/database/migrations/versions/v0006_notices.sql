-- Adds the queue of notifications, and the deliveries that webhooks have received.

-- The tables are altered in the order in which the SQL functions lock them, and no statement rewrites a table.
ALTER TABLE runner
    ADD down_since timestamptz;                       -- since when it has had no replica although it needs one

CREATE INDEX job_of_cron_job ON job (namespace, cron_job, finished_at) WHERE cron_job <> '' AND finished_at IS NOT NULL;

ALTER TABLE run
    ADD position jsonb;                               -- its play and task, and how many hosts have finished that task

ALTER TABLE launch
    ADD scope text;                                   -- a digest of its hosts, tags and check mode, if it has any
CREATE INDEX launch_of_template ON launch (namespace, template, finished_at) WHERE finished_at IS NOT NULL;

-- These tables may already exist, because restoring an older dump does not drop them.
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

-- The queued notifications. A foreign key would make a job's transaction wait for any change to the notifier.
CREATE TABLE notice (
    notifier text NOT NULL,
    id uuid NOT NULL,                                 -- derived from the content, so that a repeat has the same id
    occasions text[] NOT NULL,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    kind text NOT NULL,
    namespace text NOT NULL,
    name text NOT NULL,
    uid text NOT NULL,
    detail text,                                      -- an approval step, or what went wrong with a schedule or a runner
    served text[] NOT NULL DEFAULT '{}',              -- the destinations that have received it
    settled boolean NOT NULL DEFAULT false,           -- all have received it; the row stays to prevent a repeat
    PRIMARY KEY (notifier, id)
);
CREATE INDEX notice_pending ON notice (notifier, at) WHERE NOT settled;
CREATE INDEX notice_age ON notice (at);

-- The deliveries for which a webhook has created a Launch. The key identifies a signed body, a firing alert, or a sender's own key.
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
