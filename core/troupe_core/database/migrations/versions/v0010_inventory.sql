ALTER TABLE job
    ADD COLUMN inventory_revisions jsonb,        -- the commit of each Inventory that is in git, by name
    ADD COLUMN fetched_inventory_commits jsonb;  -- like fetched_commit, by each Inventory's position in the spec

ALTER TABLE replica
    ADD COLUMN python text,
    ADD COLUMN engine_error text;  -- why its engine cannot run Ansible
ALTER TABLE runner ADD COLUMN engine_error text;  -- why none of its latest replicas could run Ansible
ALTER TABLE run ADD COLUMN ansible text;  -- the version of ansible-core on the replica that claimed it
