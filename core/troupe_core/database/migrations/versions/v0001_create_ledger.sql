-- Creates the first schema: runners, replicas, jobs, runs, locks, output and host results.

-- This table has one row, with the state that all operators and RTEs (the processes that run Ansible) share.
CREATE TABLE ledger (
    one boolean PRIMARY KEY DEFAULT true CHECK (one),
    home text,                                        -- the operator's namespace, where RTEs register
    verified_epoch text,                              -- claims pause while troupe_epoch() differs
    verified_at timestamptz NOT NULL DEFAULT now(),
    ticked_at timestamptz NOT NULL DEFAULT now(),
    steady_since timestamptz NOT NULL DEFAULT now(),  -- the end of the last outage; every lease starts again from there
    leader uuid,
    leader_until timestamptz NOT NULL DEFAULT now()
);
INSERT INTO ledger DEFAULT VALUES;

-- A row outlives its resource, so that runs in progress keep their runner and a recreated Runner finds them.
CREATE TABLE runner (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    namespace text NOT NULL,
    name text NOT NULL,
    uid uuid,                                         -- null until a self-registered runner has its resource
    generation bigint NOT NULL DEFAULT 0,
    mode text NOT NULL DEFAULT 'Database',
    url text,
    fingerprint text,
    sealed_token bytea,
    registered boolean NOT NULL DEFAULT false,        -- its RTE created it, and not a user
    is_default boolean NOT NULL DEFAULT false,
    waits boolean NOT NULL DEFAULT false,             -- unavailablePolicy: Wait
    suspended boolean NOT NULL DEFAULT false,
    approved boolean NOT NULL DEFAULT true,
    allowed_namespaces text[] NOT NULL DEFAULT '{}',
    trouble text,                                     -- why the operator's latest attempt to reach it failed
    taker uuid,                                       -- the one process that claims runs, in the socket modes
    gone boolean NOT NULL DEFAULT false,
    created_at timestamptz NOT NULL DEFAULT now(),
    declared_at timestamptz NOT NULL DEFAULT now(),
    seen_at timestamptz NOT NULL DEFAULT now(),
    UNIQUE (namespace, name)
);
-- Replicas find their runner by URL and token, so the pair names one runner.
CREATE UNIQUE INDEX runner_identity ON runner (url, fingerprint) WHERE mode = 'Database' AND NOT gone;

CREATE TABLE replica (
    incarnation uuid PRIMARY KEY,
    runner_id bigint NOT NULL,
    id text NOT NULL,
    state text NOT NULL CHECK (state IN ('live', 'draining', 'gone', 'superseded')),
    fingerprint text NOT NULL,
    key_id text,
    max_jobs integer NOT NULL,
    memory bigint NOT NULL,
    lease interval NOT NULL,
    version text NOT NULL,
    ansible text NOT NULL,
    sandbox text NOT NULL,
    protocol integer NOT NULL,
    ticket bigint NOT NULL DEFAULT 0,
    heartbeat_at timestamptz NOT NULL DEFAULT now()
) WITH (fillfactor = 50);
CREATE INDEX replica_of_runner ON replica (runner_id, state);

CREATE TABLE job (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    uid uuid NOT NULL UNIQUE,
    namespace text NOT NULL,
    name text NOT NULL,
    generation bigint NOT NULL DEFAULT 0,
    log_key text NOT NULL DEFAULT replace(gen_random_uuid()::text, '-', ''),
    runner_id bigint,                                 -- no foreign key: its check would lock the runner after the job
    spec text,                                        -- JSON as text, since jsonb refuses NUL
    sealed bytea,
    key_id text,
    protocol integer NOT NULL DEFAULT 1,
    priority integer NOT NULL DEFAULT 0,
    suspended boolean NOT NULL DEFAULT false,
    memory bigint NOT NULL DEFAULT 0,
    locks text[] NOT NULL DEFAULT '{}',
    slice_size integer,
    parallel integer NOT NULL DEFAULT 1,
    max_retries integer NOT NULL DEFAULT 0,
    retry_on text[] NOT NULL DEFAULT '{}',
    backoff interval NOT NULL DEFAULT '0',
    timeout interval,
    blocker text,                                     -- what holds back its waiting runs, other than a slot
    abort_message text,
    ending text CHECK (ending IN ('Succeeded', 'Failed', 'Aborted', 'Abandoned')),  -- the final phase, which applies once no run is in progress
    reason text,
    message text,
    revision text,
    runs_started integer NOT NULL DEFAULT 0,
    slices_total integer,
    hosts_total integer,
    slot_wait_since timestamptz,                      -- set while the job lacks only a free slot
    slot_waited interval NOT NULL DEFAULT '0',        -- how long it had waited when something else blocked it
    fenced_until timestamptz,                         -- a lost run may be alive until then
    wake_at timestamptz,
    created_at timestamptz NOT NULL,
    recorded_at timestamptz NOT NULL DEFAULT now(),
    queued_at timestamptz,
    started_at timestamptz,
    finished_at timestamptz,
    deleted_at timestamptz,
    phase text NOT NULL GENERATED ALWAYS AS (CASE
        WHEN finished_at IS NOT NULL THEN ending
        WHEN started_at IS NOT NULL THEN 'Running'
        WHEN queued_at IS NULL OR blocker = 'Suspended' THEN 'Pending'
        ELSE 'Queued' END) STORED,
    CONSTRAINT finished_job_holds_no_secret CHECK (finished_at IS NULL OR sealed IS NULL)
);
CREATE INDEX job_named ON job (namespace, name);
CREATE INDEX job_unfinished ON job (runner_id) WHERE finished_at IS NULL;
CREATE INDEX job_lacking_slot ON job (runner_id, slot_wait_since) WHERE slot_wait_since IS NOT NULL;
CREATE INDEX job_to_wake ON job (wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX job_deleted ON job (deleted_at) WHERE deleted_at IS NOT NULL;

-- The counters for a job's output and status. They have their own table because a claim skips a job whose row is locked.
CREATE TABLE feed (
    job_id bigint PRIMARY KEY REFERENCES job ON DELETE CASCADE,
    last_event bigint NOT NULL DEFAULT 0,
    version bigint NOT NULL DEFAULT 1,                -- counts changes that status may show
    reported bigint NOT NULL DEFAULT 0,               -- the version that status shows
    counted boolean NOT NULL DEFAULT false,           -- an operator has counted the final phase in its metrics
    told_to_wait boolean NOT NULL DEFAULT false       -- its output says that it waits for a slot
) WITH (fillfactor = 70);
CREATE INDEX feed_unreported ON feed (job_id) WHERE reported < version;

-- A run is one attempt at one slice of a job, and is what a replica claims. Ids are random, so a restored database never reuses one.
CREATE TABLE run (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    job_id bigint NOT NULL REFERENCES job ON DELETE CASCADE,
    slice integer NOT NULL DEFAULT 0,
    attempt integer NOT NULL DEFAULT 1,
    hosts text[],
    state text NOT NULL DEFAULT 'blocked'
        CHECK (state IN ('blocked', 'ready', 'running', 'Succeeded', 'Failed', 'Aborted', 'Abandoned')),
    not_before timestamptz,
    -- Copied from the job when the run becomes ready, so that one index orders the queue.
    runner_id bigint,
    memory bigint,
    priority integer,
    created_at timestamptz,
    incarnation uuid,
    replica text,
    ticket bigint,
    stored bigint NOT NULL DEFAULT 0,
    reason text,
    outputs text,
    started_at timestamptz,
    finished_at timestamptz,
    UNIQUE (job_id, slice, attempt),
    -- Ansible takes an empty limit for all hosts.
    CONSTRAINT host_list_is_never_empty CHECK (cardinality(hosts) > 0)
);
-- A slice has at most one attempt that waits or runs.
CREATE UNIQUE INDEX run_open ON run (job_id, slice) WHERE finished_at IS NULL;
CREATE INDEX run_active ON run (job_id) WHERE state IN ('ready', 'running');
CREATE INDEX run_queue ON run (runner_id, memory, priority DESC, created_at, job_id, slice) WHERE state = 'ready';
CREATE INDEX run_held ON run (incarnation) WHERE state = 'running';

CREATE TABLE lock_request (
    job_id bigint NOT NULL REFERENCES job ON DELETE CASCADE,
    namespace text NOT NULL,
    name text NOT NULL,
    priority integer NOT NULL,
    held boolean NOT NULL DEFAULT false,
    PRIMARY KEY (job_id, name)
);
-- A lock has at most one holder.
CREATE UNIQUE INDEX lock_holder ON lock_request (namespace, name) WHERE held;
CREATE INDEX lock_queue ON lock_request (namespace, name, held DESC, priority DESC, job_id);

-- A job's output. It has no foreign key, since checking one for every event would halve the rate, so pruning deletes events first.
CREATE TABLE event (
    job_id bigint NOT NULL,
    number bigint NOT NULL,                           -- within the job, in the order of storing
    at timestamptz NOT NULL,
    slice integer,
    attempt integer,
    seconds real,
    failed boolean NOT NULL DEFAULT false,
    kind text NOT NULL,
    host text,
    task text,
    stdout text NOT NULL,
    PRIMARY KEY (job_id, number)
);

CREATE TABLE host_result (
    job_id bigint NOT NULL REFERENCES job ON DELETE CASCADE,
    host text NOT NULL,
    slice integer NOT NULL,
    attempt integer NOT NULL DEFAULT 0,
    result text NOT NULL DEFAULT 'pending',           -- a sliced job knows its hosts before they have results
    ok integer NOT NULL DEFAULT 0,
    changed integer NOT NULL DEFAULT 0,
    failed integer NOT NULL DEFAULT 0,
    unreachable integer NOT NULL DEFAULT 0,
    skipped integer NOT NULL DEFAULT 0,
    rescued integer NOT NULL DEFAULT 0,
    ignored integer NOT NULL DEFAULT 0,
    PRIMARY KEY (job_id, host)
);

-- How often each join token has been used, so that its limit holds with any number of operators.
CREATE TABLE join_use (
    secret_uid uuid PRIMARY KEY,
    uses bigint NOT NULL
);
