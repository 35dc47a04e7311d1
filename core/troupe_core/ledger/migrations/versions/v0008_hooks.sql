ALTER TABLE launch
    ADD recovered_by text;                            -- of a failure: the uid of the success that was its recovery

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
