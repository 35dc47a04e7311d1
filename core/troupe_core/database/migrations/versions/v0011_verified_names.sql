-- This table may already exist, because restoring an older dump does not drop it.
DROP TABLE IF EXISTS verified_period;

-- The periods in which the admission policy checked the users' names on a namespace's Jobs and Launches.
CREATE TABLE verified_period (
    namespace text NOT NULL,
    since timestamptz NOT NULL,
    until timestamptz NOT NULL DEFAULT 'infinity',
    PRIMARY KEY (namespace, until)                    -- so a namespace has at most one period that has not ended
);
