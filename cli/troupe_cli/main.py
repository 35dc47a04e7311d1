"""The `troupe` and `kubectl troupe` commands."""

import os
import sys

import click

from troupe_cli.commands import logs
from troupe_cli.options import cluster_flags
from troupe_core import VERSION


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@cluster_flags
@click.version_option(VERSION, message="troupe %(version)s")
def troupe() -> None:
    """Run Ansible on Kubernetes."""


troupe.add_command(logs.command)


def main() -> None:
    is_plugin = os.path.basename(sys.argv[0]) == "kubectl-troupe"
    troupe(prog_name="kubectl troupe" if is_plugin else "troupe")
