-- Stores the inputs that an approval covers, retried runs' outputs, drift by playbook, and recoveries.

-- The tables are altered in the order in which the SQL functions lock them, and no statement rewrites a table.
ALTER TABLE replica
    ADD started_at timestamptz NOT NULL DEFAULT now(); -- one that starts after another was lost counts as its replacement

ALTER TABLE job
    ADD recorded_inputs text,                         -- encrypted; of the job that reads a step's inputs before its approval
    ADD left_out text[],                              -- hosts that did not run, because the approval did not cover them
    ADD playbook_ids text[],                          -- set when it is archived: any of these identifies its playbook
    ADD checked_ids text[],                           -- the playbooks whose drift it can end
    ADD task_selection text;                          -- its tags, skipTags and startAtTask; null if it ran all tasks

ALTER TABLE run
    ADD retried_outputs text,                         -- they count only if no later attempt succeeds or sets them again
    ADD facts_refused boolean NOT NULL DEFAULT false; -- its factCache had no room for some of its facts

ALTER TABLE host_result
    ADD is_open_drift boolean NOT NULL DEFAULT false; -- it found drift, and no later run of its playbook has replaced that
CREATE INDEX host_result_open_drift ON host_result (archive, host) WHERE is_open_drift;

-- The operator archives every job again, which fills in these columns and counts the changes of rescued tasks.
UPDATE era SET refile_after = 0;

ALTER TABLE launch
    ADD recovered_by text;                            -- for a failed launch, the uid of the success that recovered from it

-- The last release has reported these recoveries already.
UPDATE launch failure SET recovered_by = success.uid FROM (
    SELECT DISTINCT ON (namespace, template, cron_job, scope) uid, namespace, template, cron_job, scope, finished_at
    FROM launch WHERE phase = 'Succeeded' ORDER BY namespace, template, cron_job, scope, finished_at DESC
) success
WHERE failure.phase IN ('Failed', 'Abandoned') AND failure.finished_at <= success.finished_at
    AND (failure.namespace, failure.template, coalesce(failure.cron_job, ''), coalesce(failure.scope, ''))
        = (success.namespace, success.template, coalesce(success.cron_job, ''), coalesce(success.scope, ''));

CREATE INDEX launch_failed ON launch (namespace, template, recovered_by) WHERE phase IN ('Failed', 'Abandoned');
CREATE INDEX launch_resumed ON launch (resumed_by) WHERE resumed_by IS NOT NULL;

ALTER TABLE delivery
    ADD body_digest text;                             -- under an Idempotency-Key: the encryption key's id, and an HMAC
