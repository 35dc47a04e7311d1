-- Stores Launches, and who created each Job.

ALTER TABLE job
    ADD created_by text,
    ADD launch text,                                  -- the uid of the Launch whose step it is
    ADD config_digest text;                           -- a digest of the ConfigMaps that a step's job was given
-- A step has one name for its Job, so it never gets a second one.
CREATE UNIQUE INDEX job_of_step ON job (launch, name) WHERE launch IS NOT NULL;

-- This table may already exist, because restoring an older dump does not drop it.
DROP TABLE IF EXISTS launch;
CREATE TABLE launch (
    uid text PRIMARY KEY,
    namespace text NOT NULL,
    name text NOT NULL,
    cron_job text,
    salt text NOT NULL,                               -- keeps others from knowing the names of its Jobs beforehand
    plan text,                                        -- JSON, from admission to its end
    specs text[],                                     -- the spec of each step's Job, kept as long as the plan
    progress text,                                    -- JSON: what status is to show
    version bigint NOT NULL DEFAULT 0,
    resumed_by text,                                  -- the uid of the Launch that resumes this one
    finished_at timestamptz,
    deleted_at timestamptz,
    CONSTRAINT finished_launch_holds_no_secret CHECK (finished_at IS NULL OR plan IS NULL)
);
CREATE INDEX launch_named ON launch (namespace, name);
CREATE INDEX launch_deleted ON launch (deleted_at) WHERE deleted_at IS NOT NULL;
