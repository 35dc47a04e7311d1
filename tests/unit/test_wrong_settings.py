"""Tests that an invalid environment variable stops a program with one line, which names it and quotes no secret."""

import pytest

from troupe_core.runtime import program
from troupe_operator.settings import OperatorSettings
from troupe_rte.settings import RteSettings

VALID = {"DATABASE_URL": "postgresql://127.0.0.1:1/none", "ENCRYPTION_SECRET": "x" * 16, "RTE_TOKEN": "t" * 16}


@pytest.mark.parametrize(
    ("settings", "name", "value"),
    [
        (RteSettings, "RTE_TOKEN", "too-short"),
        (RteSettings, "RTE_MAX_JOBS", "many"),
        (RteSettings, "DATABASE_URL", ""),
        (OperatorSettings, "RTE_QUEUE_MINUTES", "-1"),
    ],
)
def test_an_invalid_setting_stops_the_program_with_one_line(settings, name, value, monkeypatch):
    for variable, text in (VALID | {name: value}).items():
        monkeypatch.setenv(variable, text)
    with pytest.raises(SystemExit) as stopped:
        program.run("troupe", settings, lambda _: pytest.fail("the program has started"))
    message = stopped.value.code
    assert "\n" not in message and name in message, message
    assert "too-short" not in message
