"""Record the inputs that an approval covers, and keep the outputs of a run that is cut off."""

from pathlib import Path

from alembic import op

from troupe_core.ledger.migrate import run_script

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    for script in sorted(Path(__file__).parent.glob("v0008_*.sql")):
        run_script(op.get_bind(), script)
