-- Stores how far each host got, and the checkpoints from which a later run continues.

-- The tables are altered in the order in which the SQL functions lock them, and no statement rewrites a table.
ALTER TABLE ledger
    ADD protocol integer NOT NULL DEFAULT 1,          -- the protocol of the newest running operator
    ADD protocol_until timestamptz NOT NULL DEFAULT now();

ALTER TABLE job
    ADD inherited bytea,                              -- the encrypted outputs of its dependencies, kept for a rerun
    ADD succeeded_before text[] NOT NULL DEFAULT '{}',  -- hosts that succeeded in the jobs that it resumes
    ADD dropped text[] NOT NULL DEFAULT '{}';         -- hosts that did not succeed there, and that it leaves out

ALTER TABLE run
    ADD scope jsonb,                                  -- how a slice fits into its job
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
    ADD play text,                                    -- the play that the host has started and not finished
    ADD step text,
    ADD lost boolean NOT NULL DEFAULT false;          -- the database was restored, so more may have happened

-- Restoring a dump of 0001 leaves this table behind. It has no foreign key, which would make that restore fail.
DROP TABLE IF EXISTS learned;
-- Host checkpoints: the facts, registered results and groups that a run saves for a later slice, retry or rerun.
CREATE TABLE learned (
    job_id bigint NOT NULL,
    number bigint GENERATED ALWAYS AS IDENTITY,
    slice integer NOT NULL,
    sealed bytea,                                     -- encrypted; null marks checkpoints that are missing
    PRIMARY KEY (job_id, number)
);
CREATE INDEX learned_kept ON learned (job_id) WHERE sealed IS NOT NULL;
