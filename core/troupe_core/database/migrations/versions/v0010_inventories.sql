ALTER TABLE job
    ADD COLUMN inventory_revisions jsonb,        -- the commit of each Inventory that is in git, by name
    ADD COLUMN fetched_inventory_commits jsonb;  -- like fetched_commit, by each Inventory's position in the spec

ALTER TABLE replica
    ADD COLUMN python text,
    ADD COLUMN engine_error text;  -- why its engine cannot run Ansible
ALTER TABLE runner ADD COLUMN engine_error text;  -- why none of its latest replicas could run Ansible
ALTER TABLE run ADD COLUMN ansible text;  -- the version of ansible-core on the replica that claimed it

ALTER TABLE job ADD COLUMN rerun_of uuid;             -- the failed Job of a CronJob that this one runs again
CREATE INDEX job_rerun_of ON job (rerun_of) WHERE rerun_of IS NOT NULL;

-- These tables may already exist, because restoring an older dump does not drop them.
DROP TABLE IF EXISTS definition, refresh;

-- The Projects and Inventories of a job or a launch, as they were when it was queued or began.
CREATE TABLE definition (
    uid uuid PRIMARY KEY,
    content text NOT NULL                             -- JSON
);

-- The latest refresh of a Project, an Inventory or a Template's hosts, and the latest result that one has found.
CREATE TABLE refresh (
    owner uuid PRIMARY KEY,
    namespace text NOT NULL,
    job text NOT NULL,                                -- the name of the Job that does the refresh
    digest text NOT NULL,                             -- of what that Job reads
    started_at timestamptz NOT NULL DEFAULT now(),
    finished_at timestamptz,
    requested_at timestamptz,                         -- someone wants a refresh that starts at this time or later
    failures integer NOT NULL DEFAULT 0,              -- in a row
    reason text,
    message text,
    found text,                                       -- JSON: the summary of the latest success
    hosts text                                        -- JSON: its hosts and groups
);
