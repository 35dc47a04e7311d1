-- No statement rewrites a table.
ALTER TABLE job
    ADD playbook_ids text[],                          -- once it is filed: any of these identifies its playbook
    ADD checked_ids text[],                           -- the playbooks whose drift it can end
    ADD task_selection text;                          -- its tags, skipTags and startAtTask; null if it ran all tasks

ALTER TABLE run
    ADD facts_refused boolean NOT NULL DEFAULT false; -- its factCache had no room for some of its facts

ALTER TABLE host_result
    ADD is_open_drift boolean NOT NULL DEFAULT false; -- it found drift, and no later run of its playbook has replaced that
CREATE INDEX host_result_open_drift ON host_result (archive, host) WHERE is_open_drift;

-- The operator files every job again, which fills in these columns and counts the changes of rescued tasks.
UPDATE era SET refile_after = 0;
