ALTER TABLE feed
    ADD COLUMN artifact_count integer NOT NULL DEFAULT 0,
    ADD COLUMN artifact_bytes bigint NOT NULL DEFAULT 0;  -- includes the parts that have yet to arrive

-- These tables may already exist, because restoring an older dump does not drop them.
DROP TABLE IF EXISTS artifact, artifact_piece;

-- A file that a run's playbook has left in the folder `troupe_artifacts`.
CREATE TABLE artifact (
    job_id bigint NOT NULL,
    number integer NOT NULL,                          -- within the job, in the order of storing
    slice integer NOT NULL,
    attempt integer NOT NULL,
    name text NOT NULL,
    size integer NOT NULL,
    sha256 text NOT NULL,
    received integer NOT NULL DEFAULT 0,              -- the file can be read once this equals its size
    PRIMARY KEY (job_id, number),
    -- A run has one file of each name.
    UNIQUE (job_id, name, slice, attempt)
);

-- The content of the artifacts. A piece fills one page and stays out of TOAST, so that it can be moved to the front of the table
-- and the table's file can shrink.
CREATE TABLE artifact_piece (
    job_id bigint NOT NULL,
    number integer NOT NULL,
    start integer NOT NULL,                           -- the position of the piece's first byte in the file
    bytes bytea NOT NULL,
    PRIMARY KEY (job_id, number, start)
);
ALTER TABLE artifact_piece ALTER bytes SET STORAGE PLAIN;
