-- In the order in which transitions lock these tables. No statement rewrites one.
ALTER TABLE ledger
    ADD protocol integer NOT NULL DEFAULT 1,          -- of the newest operator that is at work
    ADD protocol_until timestamptz NOT NULL DEFAULT now();

ALTER TABLE job
    ADD inherited bytea,                              -- sealed: the outputs that it got, for a rerun
    ADD succeeded_before text[] NOT NULL DEFAULT '{}',  -- hosts that the jobs which it resumes were through with
    ADD dropped text[] NOT NULL DEFAULT '{}';         -- their other hosts, as far as it leaves them out

ALTER TABLE run
    ADD scope jsonb,                                  -- of a slice
    ADD listed boolean NOT NULL DEFAULT false;        -- each of its hosts has a row in host_result

ALTER TABLE event
    ADD changed boolean NOT NULL DEFAULT false,
    ADD rescued boolean NOT NULL DEFAULT false,
    ADD ignored boolean NOT NULL DEFAULT false;

ALTER TABLE host_result
    ADD task text,
    ADD message text,
    ADD file text,
    ADD line integer,
    ADD play text,                                    -- begun and not finished
    ADD step text,
    ADD lost boolean NOT NULL DEFAULT false;          -- the database was set back, so more may have happened

-- Restoring a dump of 0001 leaves this table behind. It has no foreign key, which would make that restore fail.
DROP TABLE IF EXISTS learned;
-- Facts, registered results and groups, as runs hand them on to a slice, a retry or a rerun.
CREATE TABLE learned (
    job_id bigint NOT NULL,
    number bigint GENERATED ALWAYS AS IDENTITY,
    slice integer NOT NULL,
    sealed bytea,                                     -- null stands for what is no longer kept
    PRIMARY KEY (job_id, number)
);
CREATE INDEX learned_kept ON learned (job_id) WHERE sealed IS NOT NULL;
