-- In the order in which transitions lock these tables. No statement rewrites one.
ALTER TABLE ledger
    ADD full_until timestamptz NOT NULL DEFAULT now();  -- a write has just failed for lack of space

ALTER TABLE runner
    ADD join_proof text;                              -- shows that its RTE has joined in this namespace

ALTER TABLE job
    ADD cron_job text;                                -- its owner's name; '' for none, and null if that is not known

ALTER TABLE feed
    ADD followed_until timestamptz NOT NULL DEFAULT '-infinity',  -- a reader waits for output
    ADD socket_bytes bigint NOT NULL DEFAULT 0;       -- output that has come through a socket

ALTER TABLE run
    ADD awaited boolean NOT NULL DEFAULT false;       -- given up, and its RTE may yet deliver its output

-- These joined before there were proofs.
UPDATE runner SET join_proof = 'waived' WHERE mode = 'Outbound' AND sealed_token IS NULL AND NOT gone;
UPDATE run SET awaited = true WHERE reason IN ('ReplicaLost', 'ReplicaRestarted', 'LedgerLost');
DELETE FROM runner WHERE gone AND NOT approved AND NOT EXISTS (SELECT FROM job WHERE runner_id = runner.id);
