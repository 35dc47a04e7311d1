-- In the order in which transitions lock these tables. No statement rewrites one.
ALTER TABLE ledger
    ADD older_until timestamptz NOT NULL DEFAULT now();  -- an operator is at work that cannot read packed output
UPDATE ledger SET older_until = ticked_at + '15 seconds' WHERE verified_epoch IS NOT NULL;

ALTER TABLE job
    ADD about text,                                   -- JSON: the part of its resource that outlives it
    ADD labels jsonb NOT NULL DEFAULT '{}',
    ADD template text,
    ADD mode text CHECK (mode IN ('apply', 'check', 'preview', 'listing', 'purged')),  -- null if that was not recorded
    ADD fact_cache text,
    ADD archive uuid,                                 -- once it is filed
    ADD hosts_seen integer NOT NULL DEFAULT 0,
    ADD hosts_changed integer NOT NULL DEFAULT 0,     -- not counting what check mode has predicted
    ADD hosts_drifted integer NOT NULL DEFAULT 0,
    ADD hosts_failed integer NOT NULL DEFAULT 0,
    ADD drift_of text,                                -- the CronJob for which it ran in check mode
    ADD output_bytes bigint NOT NULL DEFAULT 0,       -- packed
    ADD output_dropped boolean NOT NULL DEFAULT false;
CREATE INDEX job_existing ON job (namespace) WHERE deleted_at IS NULL;
CREATE INDEX job_finished ON job (runner_id) WHERE finished_at IS NOT NULL;
CREATE INDEX job_filed ON job (archive, finished_at, uid) WHERE archive IS NOT NULL;
CREATE INDEX job_archived ON job (archive, deleted_at) WHERE deleted_at IS NOT NULL;
CREATE INDEX job_archived_output ON job (archive, deleted_at) WHERE deleted_at IS NOT NULL AND NOT output_dropped;
CREATE INDEX job_checking ON job (namespace, drift_of, finished_at) WHERE drift_of IS NOT NULL;

ALTER TABLE feed
    ADD filed boolean NOT NULL DEFAULT false;         -- history shows all that is stored of the job
CREATE INDEX feed_unfiled ON feed (job_id) WHERE NOT filed;

ALTER TABLE event
    ADD origin jsonb;                                 -- of a task that has changed or failed

ALTER TABLE host_result
    ADD system text,
    ADD archive uuid,                                 -- these four once its job is filed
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

-- Restoring an older dump leaves these tables behind.
DROP TABLE IF EXISTS archive, era, packed_output, task_result, host, fact, unrecorded_run;

CREATE TABLE archive (
    id uuid PRIMARY KEY,
    namespace text NOT NULL,
    token text NOT NULL,                              -- the random id on its History
    keep_records interval NOT NULL,
    keep_output interval NOT NULL
);

-- One life of a namespace. What was created in it belongs to its archive.
CREATE TABLE era (
    namespace text NOT NULL,
    since timestamptz NOT NULL,
    archive uuid NOT NULL,
    refile_after bigint,                              -- the namespace's later jobs are still to be filed again
    PRIMARY KEY (namespace, since)
);

-- A pack is consecutive events, compressed. It is cut into pieces that PostgreSQL keeps in the table itself, so that they
-- can be moved to its front and the file can shrink.
CREATE TABLE packed_output (
    job_id bigint NOT NULL,
    last bigint NOT NULL,                             -- the number of the pack's last event
    piece integer NOT NULL,
    bytes bytea NOT NULL,
    PRIMARY KEY (job_id, last, piece)
);
ALTER TABLE packed_output ALTER bytes SET STORAGE PLAIN;

-- One task's results of one kind within a pack. It outlives the pack.
CREATE TABLE task_result (
    job_id bigint NOT NULL,
    first bigint NOT NULL,
    kind text NOT NULL CHECK (kind IN ('changed', 'predicted', 'failed', 'unreachable', 'diff')),
    task text,
    origin jsonb,
    hosts text[] NOT NULL,
    numbers bigint[] NOT NULL,                        -- of each host's event
    PRIMARY KEY (job_id, first)
);

-- The latest of each kind among a host's results.
CREATE TABLE host (
    archive uuid NOT NULL,
    name text NOT NULL,
    last_job bigint NOT NULL,
    last_result text NOT NULL,
    last_at timestamptz NOT NULL,
    reached_at timestamptz,
    passed_at timestamptz,                            -- in any mode
    succeeded_at timestamptz,                         -- these two not in check mode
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

-- An RTE has run this Job, of which a restored ledger had no row yet. The RTE may be gone by the time that it has one.
CREATE TABLE unrecorded_run (
    job uuid NOT NULL,
    runner_id bigint NOT NULL,
    at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (job, runner_id)
);
