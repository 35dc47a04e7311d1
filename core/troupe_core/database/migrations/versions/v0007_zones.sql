-- Adds pooled socket runners, fetching a source through another runner, and scheduling by free disk.

-- The tables are altered in the order in which the SQL functions lock them, and no statement rewrites a table.
ALTER TABLE runner
    ADD pooled boolean NOT NULL DEFAULT false,        -- all its socket RTEs claim runs, and not only `taker`
    ADD sources_from text;                            -- namespace/name of the runner that fetches for it

ALTER TABLE replica
    ADD connected boolean NOT NULL DEFAULT true,      -- none of its sockets has closed since its last heartbeat
    ADD disk bigint NOT NULL DEFAULT 0;               -- free for workspaces, when it last called

ALTER TABLE job
    ADD disk bigint NOT NULL DEFAULT 0,
    ADD sources_from text,                            -- copied from its runner when it was queued
    ADD fetched_commit text;                          -- as the fetching runner found it; `revision` is what the run says

ALTER TABLE run
    ADD disk bigint NOT NULL DEFAULT 0;

-- These tables may already exist, because restoring an older dump does not drop them.
DROP TABLE IF EXISTS errand, bundle_part;

-- An errand is a run's request that another runner fetch a source, and a bundle is what was fetched. Both tables are unlogged,
-- which spares the write-ahead log, because a run asks again for whatever a crash or a failover loses.
CREATE UNLOGGED TABLE errand (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    run_id uuid NOT NULL,
    wanted text NOT NULL,
    fetcher bigint NOT NULL,
    holder uuid,                                      -- the incarnation that fetches
    bundle text,                                      -- fetcher, namespace, digest and size: runs that want the same share it
    parts integer,
    answer jsonb,
    is_slow boolean NOT NULL DEFAULT false,           -- the Job's status shows that it waits for this
    asked_at timestamptz NOT NULL DEFAULT now(),
    UNIQUE (run_id, wanted)
);
CREATE INDEX errand_open ON errand (fetcher) WHERE answer IS NULL;

CREATE UNLOGGED TABLE bundle_part (
    bundle text NOT NULL,
    number integer NOT NULL,
    sealed bytea NOT NULL,
    PRIMARY KEY (bundle, number)
);
ALTER TABLE bundle_part ALTER sealed SET STORAGE EXTERNAL;
