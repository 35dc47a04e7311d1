-- Adds the columns that limit a tenant or a remote RTE, and the marker for a full disk.

-- The tables are altered in the order in which the SQL functions lock them, and no statement rewrites a table.
ALTER TABLE ledger
    ADD full_until timestamptz NOT NULL DEFAULT now();  -- a write has just failed for lack of space

ALTER TABLE runner
    ADD join_proof text;                              -- shows that its RTE has joined in this namespace

ALTER TABLE job
    ADD cron_job text;                                -- its owner's name; '' for none, and null if that is not known

ALTER TABLE feed
    ADD followed_until timestamptz NOT NULL DEFAULT '-infinity',  -- until then, a reader is following the output
    ADD socket_bytes bigint NOT NULL DEFAULT 0;       -- output that has come through a socket

ALTER TABLE run
    ADD awaited boolean NOT NULL DEFAULT false;       -- it was abandoned, but its RTE may still deliver its output

-- These runners joined before join proofs existed, so they need none.
UPDATE runner SET join_proof = 'waived' WHERE mode = 'Outbound' AND sealed_token IS NULL AND NOT gone;
UPDATE run SET awaited = true WHERE reason IN ('ReplicaLost', 'ReplicaRestarted', 'LedgerLost');
DELETE FROM runner WHERE gone AND NOT approved AND NOT EXISTS (SELECT FROM job WHERE runner_id = runner.id);
