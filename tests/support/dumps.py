"""Backs up and restores a test's database with the commands that docs/reference/operations.md gives."""

import subprocess

from hack.postgres import tool
from hack.processes import until


def dump_of(stack):
    return subprocess.check_output([tool("pg_dump"), "--format=custom", stack.database_url])


def restore(stack, dump):
    """Restore the dump. This may deadlock with running programs, which changes nothing, so it is then tried again."""
    command = [tool("pg_restore"), "--clean", "--if-exists", "--single-transaction", f"--dbname={stack.database_url}"]

    def attempt():
        done = subprocess.run(command, input=dump, capture_output=True)
        assert done.returncode == 0 or b"deadlock detected" in done.stderr, done.stderr
        return done.returncode == 0

    until(attempt, "the restore", 300)
