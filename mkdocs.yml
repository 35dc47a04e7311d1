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
  - Guides:
      - guides/ssh-bastion.md
      - guides/projects-and-inventories.md
      - guides/ad-hoc-commands.md
      - guides/nightly-patching.md
      - guides/ci-pipeline.md
      - guides/help-desk-form.md
      - guides/second-team.md
      - guides/dmz.md
      - guides/execution-environment.md
      - guides/move-from-awx.md
      - guides/awx-clients.md
      - guides/upgrade.md
      - guides/backup-restore.md
      - guides/troubleshoot.md
  - Reference:
      - reference/jobs.md
      - reference/inventories.md
      - reference/scheduling.md
      - reference/launches.md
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
