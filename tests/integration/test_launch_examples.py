"""Runs the examples in examples/launches on a local stack, in the way that their comments describe."""

import subprocess

import pytest

from hack.postgres import tool
from tests.support import scenarios

# CI runs the same scenarios on a real cluster, in tests/e2e/test_teams.py.
pytestmark = pytest.mark.endurance


def test_the_help_desk_restarts_one_service_on_one_host_and_can_do_nothing_else(team):
    scenarios.help_desk(team)


def test_what_was_previewed_is_what_runs_once_another_approves(team, git):
    scenarios.approval(team, git.source("approved"), lambda files: git.commit("approved", files))


def test_a_workflow_rolls_back_and_is_resumed_at_the_step_that_failed(team):
    scenarios.workflow(team)


def test_a_password_is_nowhere_in_plain_text_and_its_copy_is_refused(pool, team):
    def read_stored_text():
        dump = subprocess.check_output([tool("pg_dump"), pool.database_url], text=True)
        return dump + "".join(program.output() for program in pool.started)

    scenarios.password(team, read_stored_text)


def test_a_cronjob_launches_a_template_whose_choices_come_from_another(team):
    scenarios.schedule(team)
