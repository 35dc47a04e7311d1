-- A rollout is a sliced job with canary waves or a failure budget. These columns are null for every other job.
ALTER TABLE job
    ADD COLUMN rollout jsonb,              -- the settings from spec.slices; see rollout_settings in ../../rollouts.py
    ADD COLUMN canary_ends integer[],      -- the number of the last slice of each canary wave
    ADD COLUMN max_failed_hosts integer,
    ADD COLUMN next_wave_at timestamptz,   -- when the wait after the latest canary wave ends
    ADD COLUMN paused_at timestamptz,
    ADD COLUMN continued_at timestamptz;
