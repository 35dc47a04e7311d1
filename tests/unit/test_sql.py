"""The SQL uses the same phases, reasons, results and limits as the Python models."""

import hashlib
import re

from troupe_core.api.kinds import KINDS
from troupe_core.api.notifier import EventType
from troupe_core.api.states import FINAL_PHASES, Phase, Reason, Result
from troupe_core.database.migrate import HERE, SQL_CONSTANTS
from troupe_rte.settings import RteSettings

CODE = re.sub("--.*", "", "".join(path.read_text() for path in sorted(HERE.rglob("*.sql")) + sorted(HERE.glob("*.py"))))
CAPITALISED_LITERALS = set(re.findall(r"'([A-Z][A-Za-z]+)'", CODE))
MODES = {"Database", "Outbound"}
# The hash of the functions that belong to the newest schema version. An operator reinstalls its own functions unless the
# schema is newer than it knows. So without a new version, an old operator that restarts would undo a change to them.
FUNCTIONS_OF = {"0011": "52650b2d806b"}


def test_functions_change_only_with_a_migration():
    newest = max(path.name[1:5] for path in (HERE / "migrations/versions").glob("v*.py"))
    text = "".join(path.read_text() for path in sorted((HERE / "sql").glob("*.sql"))) + repr(SQL_CONSTANTS)
    assert FUNCTIONS_OF.get(newest) == hashlib.sha256(text.encode()).hexdigest()[:12]


def test_every_function_that_is_called_is_defined():
    defined = set(re.findall(r"CREATE OR REPLACE FUNCTION (\w+)", CODE)) | SQL_CONSTANTS.keys()
    called = set(re.findall(r"(troupe_\w+)\(", CODE))
    called |= {f"troupe_{name}" for name in re.findall(r'(?:db\.call\(|call_by_uid\(\s*db,)\s*"(\w+)"', CODE)}
    assert called - defined == set()


def test_each_capitalised_literal_is_a_value_of_the_models():
    known = {*MODES, *Phase, *Reason, *EventType, *(kind.kind for kind in KINDS)}
    assert {*Phase, Reason.LEDGER_LOST} <= CAPITALISED_LITERALS <= known


def test_the_job_table_allows_exactly_the_final_phases():
    (allowed,) = re.findall(r"ending IN \(([^)]*)\)\)", CODE)
    assert re.findall(r"\w+", allowed) == [*FINAL_PHASES]


def test_the_sql_uses_exactly_the_host_results_of_the_model():
    clauses = re.findall(r"\bresult(?:, '\w+'\))? (?:=|<>|IN) (CASE.*?END|\(.*?\)|'\w+')", CODE)
    assert {word for clause in clauses for word in re.findall(r"'(\w+)'", clause)} == {*Result}


def test_the_default_lease_is_that_of_the_rte_settings():
    seconds = RteSettings.model_fields["rte_lease_seconds"].default
    assert re.search(rf"troupe_default_lease\(\) RETURNS .*\s*SELECT interval '{seconds} seconds'", CODE)
