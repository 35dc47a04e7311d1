-- In the order in which transitions lock these tables. No statement rewrites one.
ALTER TABLE job
    ADD recorded_inputs text,                         -- encrypted; of the job that reads a step's inputs before its approval
    ADD left_out text[];                              -- hosts that did not run, because the approval did not cover them

ALTER TABLE run
    ADD retried_outputs text;                         -- they count only if no later attempt succeeds or sets them again
