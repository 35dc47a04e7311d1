"""Follows docs/guides/change-freeze.md, with a freeze that is open whenever the test runs."""

import pytest

from tests.support.guides import follow


@pytest.mark.long
def test_a_freeze_holds_a_job_while_an_override_runs(pool, tmp_path):
    dates = [("2027-12-20", "2000-12-20"), ("2028-01-04", "2148-01-04")]

    follow("guides/change-freeze", tmp_path, pool.user_env, dates)

    by_start = pool.sql("SELECT about LIKE '%%overrideWindows%%' FROM job ORDER BY started_at")
    assert by_start == [(True,), (False,)], "the Job that was created second must have run first"
