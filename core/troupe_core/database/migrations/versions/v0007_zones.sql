-- In the order in which transitions lock these tables. No statement rewrites one.
ALTER TABLE runner
    ADD pooled boolean NOT NULL DEFAULT false,        -- all its socket RTEs take runs, and not only the taker
    ADD sources_from text;                            -- namespace/name of the runner that fetches for it

ALTER TABLE replica
    ADD connected boolean NOT NULL DEFAULT true,      -- no socket of its has closed since its last heartbeat
    ADD disk bigint NOT NULL DEFAULT 0;               -- free for workspaces, when it last called

ALTER TABLE job
    ADD disk bigint NOT NULL DEFAULT 0,
    ADD sources_from text,                            -- its runner's, when it was queued
    ADD fetched_commit text;                          -- as the fetching runner found it; `revision` is the zone's word

ALTER TABLE run
    ADD disk bigint NOT NULL DEFAULT 0;

-- Restoring an older dump leaves these tables behind.
DROP TABLE IF EXISTS errand, bundle_part;

-- Both are unlogged: a run asks again for whatever a crash or a failover takes, and a bundle costs no write-ahead log.
CREATE UNLOGGED TABLE errand (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    run_id uuid NOT NULL,
    wanted text NOT NULL,
    fetcher bigint NOT NULL,
    holder uuid,                                      -- the incarnation that fetches
    bundle text,                                      -- fetcher, namespace, digest and size: runs that want the same share it
    parts integer,
    answer jsonb,
    is_slow boolean NOT NULL DEFAULT false,           -- status tells of it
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
