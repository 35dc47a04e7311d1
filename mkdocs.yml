site_name: Troupe
site_description: Run Ansible on Kubernetes
strict: true
hooks: [hack/docs_site.py]
theme:
  name: readthedocs
  # The highlighter would be loaded from another site, which a private network cannot reach.
  highlightjs: false
  navigation_depth: 2
plugins: [search]
markdown_extensions:
  - toc: {permalink: true}
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Troupe: index.md
  - Getting started:
      - getting-started/tutorial.md
      - getting-started/install.md
  - Concepts:
      - concepts/overview.md
      - concepts/guarantees.md
      - concepts/security.md
  - Guides to running playbooks:
      - guides/ssh-bastion.md
      - guides/projects-and-inventories.md
      - guides/ad-hoc-commands.md
      - guides/ci-pipeline.md
      - guides/download-reports.md
      - guides/notification-wording.md
      - guides/troubleshoot.md
  - Guides to schedules and rollouts:
      - guides/nightly-patching.md
      - guides/patch-tuesday.md
      - guides/change-freeze.md
      - guides/canary-rollout.md
      - guides/approve-now-run-later.md
  - Guides to forms:
      - guides/help-desk-form.md
      - guides/dependent-fields.md
      - guides/pass-a-file.md
      - guides/organise-templates.md
  - Guides to workflows:
      - guides/branch-on-outputs.md
      - guides/nested-workflows.md
      - guides/informed-approvals.md
      - guides/resume-after-a-fix.md
      - guides/limit-concurrent-launches.md
  - Guides to administration:
      - guides/second-team.md
      - guides/dmz.md
      - guides/execution-environment.md
      - guides/move-from-awx.md
      - guides/awx-clients.md
      - guides/audit-export.md
      - guides/upgrade.md
      - guides/backup-restore.md
  - Reference:
      - reference/jobs.md
      - reference/artifacts.md
      - reference/inventories.md
      - reference/scheduling.md
      - reference/recurrence-rules.md
      - reference/windows.md
      - reference/launches.md
      - reference/parameters.md
      - reference/webhooks.md
      - reference/notifications.md
      - reference/history.md
      - reference/cli.md
      - reference/console.md
      - reference/chart.md
      - reference/remote-rtes.md
      - reference/operations.md
      - reference/ansible-versions.md
      - reference/awx-import.md
      - reference/awx-api.md
      - reference/reasons.md
      - reference/resources.md
      - reference/settings.md
      - reference/limits.md
      - reference/metrics.md
      - reference/performance.md
  - Contributing:
      - contributing/architecture.md
      - contributing/development.md
  - changelog.md
