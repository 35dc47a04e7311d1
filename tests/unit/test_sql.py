"""The SQL agrees with the Python that names the same things."""

import hashlib
import re

from troupe_core import MAX_HOSTS
from troupe_core.api.kinds import KINDS
from troupe_core.api.notifier import Occasion
from troupe_core.api.states import FINAL_PHASES, Phase, Reason, Result
from troupe_core.database.migrate import HERE

CODE = re.sub("--.*", "", "".join(path.read_text() for path in sorted(HERE.rglob("*.sql")) + sorted(HERE.glob("*.py"))))
WORDS = set(re.findall(r"'([A-Z][A-Za-z]+)'", CODE))
MODES = {"Database", "Outbound"}
# An operator leaves the functions alone only if it does not know the schema's version.
FUNCTIONS_OF = {"0008": "9f414fa76d94"}


def test_functions_change_only_with_a_migration():
    newest = max(path.name[1:5] for path in (HERE / "migrations/versions").glob("v*.py"))
    text = "".join(path.read_text() for path in sorted((HERE / "sql").glob("*.sql")))
    assert FUNCTIONS_OF[newest] == hashlib.sha256(text.encode()).hexdigest()[:12]


def test_each_capitalised_word_is_one_that_the_models_have():
    assert {*Phase, Reason.LEDGER_LOST} <= WORDS and WORDS - MODES - {*Phase, *Reason, *Occasion} - {
        kind.kind for kind in KINDS
    } == set()


def test_the_endings_are_the_final_phases():
    (allowed,) = re.findall(r"ending IN \(([^)]*)\)\)", CODE)
    assert re.findall(r"\w+", allowed) == [*FINAL_PHASES]


def test_each_result_is_known_and_each_known_one_is_used():
    clauses = re.findall(r"\bresult(?:, '\w+'\))? (?:=|<>|IN) (CASE.*?END|\(.*?\)|'\w+')", CODE)
    assert {word for clause in clauses for word in re.findall(r"'(\w+)'", clause)} == {*Result}


def test_the_bound_on_hosts_is_the_models():
    assert f"count(*) > {MAX_HOSTS + 1} FROM host_result" in CODE
