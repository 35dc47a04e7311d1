-- Drops what only programs of earlier releases used. Jobs no longer state which protocol they need.
-- The tables are altered in the order in which the SQL functions lock them, and no statement rewrites a table.
ALTER TABLE ledger DROP protocol, DROP protocol_until, DROP older_until;
ALTER TABLE job DROP protocol, DROP config_digest;
ALTER TABLE host DROP drifted_at, DROP conformed_at;

-- The same transaction installs this release's functions. The old ones are dropped first, because CREATE OR REPLACE can
-- neither rename a parameter nor remove its default.
DO $$
DECLARE
    signature text;
BEGIN
    FOR signature IN
        SELECT oid::regprocedure::text FROM pg_proc
        WHERE starts_with(proname, 'troupe_') AND pronamespace = to_regnamespace(quote_ident(current_schema()))
    LOOP
        EXECUTE 'DROP FUNCTION ' || signature;
    END LOOP;
END $$;
