-- Adds the archive: records of deleted Jobs, each host's history, fact caches and compressed output.

-- The tables are altered in the order in which the SQL functions lock them, and no statement rewrites a table.
ALTER TABLE ledger
    ADD older_until timestamptz NOT NULL DEFAULT now();  -- an operator is running that cannot read compressed output
UPDATE ledger SET older_until = ticked_at + '15 seconds' WHERE verified_epoch IS NOT NULL;

ALTER TABLE job
    ADD about text,                                   -- JSON: the part of its resource that outlives it
    ADD labels jsonb NOT NULL DEFAULT '{}',
    ADD template text,
    ADD mode text CHECK (mode IN ('apply', 'check', 'preview', 'listing', 'purged')),  -- null if that was not recorded
    ADD fact_cache text,
    ADD archive uuid,                                 -- set when the job is archived
    ADD hosts_seen integer NOT NULL DEFAULT 0,
    ADD hosts_changed integer NOT NULL DEFAULT 0,     -- not counting what check mode has predicted
    ADD hosts_drifted integer NOT NULL DEFAULT 0,
    ADD hosts_failed integer NOT NULL DEFAULT 0,
    ADD drift_of text,                                -- the CronJob for which it ran in check mode
    ADD output_bytes bigint NOT NULL DEFAULT 0,       -- after compression
    ADD output_dropped boolean NOT NULL DEFAULT false;
CREATE INDEX job_existing ON job (namespace) WHERE deleted_at IS NULL;
CREATE INDEX job_finished ON job (runner_id) WHERE finished_at IS NOT NULL;
CREATE INDEX job_filed ON job (archive, finished_at, uid) WHERE archive IS NOT NULL;
CREATE INDEX job_archived ON job (archive, deleted_at) WHERE deleted_at IS NOT NULL;
CREATE INDEX job_archived_output ON job (archive, deleted_at) WHERE deleted_at IS NOT NULL AND NOT output_dropped;
CREATE INDEX job_checking ON job (namespace, drift_of, finished_at) WHERE drift_of IS NOT NULL;

ALTER TABLE feed
    ADD filed boolean NOT NULL DEFAULT false;         -- the archive is up to date for this job
CREATE INDEX feed_unfiled ON feed (job_id) WHERE NOT filed;

ALTER TABLE event
    ADD origin jsonb;                                 -- the module, file and line of a task that changed or failed

ALTER TABLE host_result
    ADD system text,
    ADD archive uuid,                                 -- these four columns are set when its job is archived
    ADD at timestamptz,
    ADD is_check boolean,
    ADD effect text CHECK (effect IN ('changed', 'previewed', 'drifted', 'conforms'));
CREATE INDEX host_result_filed ON host_result (archive, host, at) WHERE archive IS NOT NULL;

ALTER TABLE launch
    ADD about text,
    ADD labels jsonb NOT NULL DEFAULT '{}',
    ADD template text,
    ADD created_by text,
    ADD created_at timestamptz NOT NULL DEFAULT now(),
    ADD phase text;
DROP INDEX launch_deleted;
CREATE INDEX launch_deleted ON launch (namespace, deleted_at) WHERE deleted_at IS NOT NULL;
CREATE INDEX launch_existing ON launch (namespace) WHERE deleted_at IS NULL;
CREATE INDEX launch_finished ON launch (namespace, finished_at, uid) WHERE finished_at IS NOT NULL;

-- These tables may already exist, because restoring an older dump does not drop them.
DROP TABLE IF EXISTS archive, era, packed_output, task_result, host, fact, unrecorded_run;

CREATE TABLE archive (
    id uuid PRIMARY KEY,
    namespace text NOT NULL,
    token text NOT NULL,                              -- the random id on its History
    keep_records interval NOT NULL,
    keep_output interval NOT NULL
);

-- An era lasts from a namespace's creation until it is created again. Each job belongs to the archive of its era.
CREATE TABLE era (
    namespace text NOT NULL,
    since timestamptz NOT NULL,
    archive uuid NOT NULL,
    refile_after bigint,                              -- the namespace's later jobs are still to be archived again
    PRIMARY KEY (namespace, since)
);

-- Archived output, as compressed chunks of consecutive events. Each chunk is cut into pieces that are too small for TOAST, so
-- that they can be moved to the front of the table and its file can shrink.
CREATE TABLE packed_output (
    job_id bigint NOT NULL,
    last bigint NOT NULL,                             -- the number of the chunk's last event
    piece integer NOT NULL,
    bytes bytea NOT NULL,
    PRIMARY KEY (job_id, last, piece)
);
ALTER TABLE packed_output ALTER bytes SET STORAGE PLAIN;

-- One task's results of one kind within one compressed chunk. The row stays after the output has been dropped.
CREATE TABLE task_result (
    job_id bigint NOT NULL,
    first bigint NOT NULL,
    kind text NOT NULL CHECK (kind IN ('changed', 'predicted', 'failed', 'unreachable', 'diff')),
    task text,
    origin jsonb,
    hosts text[] NOT NULL,
    numbers bigint[] NOT NULL,                        -- the number of each host's event
    PRIMARY KEY (job_id, first)
);

-- A summary of each host, with the time of its latest result of each kind.
CREATE TABLE host (
    archive uuid NOT NULL,
    name text NOT NULL,
    last_job bigint NOT NULL,
    last_result text NOT NULL,
    last_at timestamptz NOT NULL,
    reached_at timestamptz,
    passed_at timestamptz,                            -- in any mode
    succeeded_at timestamptz,                         -- this and failed_at ignore check mode
    failed_at timestamptz,
    changed_at timestamptz,
    drifted_at timestamptz,
    conformed_at timestamptz,
    system text,
    system_at timestamptz,
    PRIMARY KEY (archive, name)
) WITH (fillfactor = 70);

CREATE TABLE fact (
    archive uuid NOT NULL,
    cache text NOT NULL,
    host text NOT NULL,
    sealed bytea NOT NULL,
    at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (archive, cache, host)
);
CREATE INDEX fact_age ON fact (archive, at);

-- The Jobs that an RTE says it has run, but for which a restored database had no row. See sql/recovery.sql.
CREATE TABLE unrecorded_run (
    job uuid NOT NULL,
    runner_id bigint NOT NULL,
    at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (job, runner_id)
);
