"""`make versions`: compares Troupe with plain Ansible on each supported minor version of ansible-core.

Each version is a bare virtual environment, as a team's execution environment would be. `--short` is the part that CI runs.
"""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from hack.kubernetes import ROOT
from tests.support.ansible_versions import VERSIONS, python_for

# Most execution environments have one of these. `make test` covers the default version.
SHORT_VERSIONS = ("2.15", "2.16", "2.18")
SHORT_TESTS = (
    "test_ansible_versions.py",
    "test_same_as_ansible.py::test_cold_and_warm_runs_of_the_sample_project_match_plain_ansible",
    "test_truth.py",
    "test_literal_values.py",
    "test_leaks.py",
)
ALL_TESTS = (
    *(name.partition("::")[0] for name in SHORT_TESTS),
    "test_partial_runs.py",
    "test_follow_ups.py",
    "test_slices.py",
    "test_rollouts.py",
    "test_error_messages.py",
    "test_approved_inputs.py",
    "test_fact_cache.py",
    "test_run_outputs.py",
    "test_run_details.py",
    "test_projects.py",
    "test_inventories.py",
    "test_host_credentials.py",
    "test_host_pattern.py",
)
# Running tasks without a fork needs ansible-core 2.19 or later.
FORKLESS, FORKLESS_VERSIONS = "test_forkless.py", VERSIONS[VERSIONS.index("2.19") :]
PRELOADING = "tests/unit/test_preloading.py"
CHANGE_OF_VERSION = "tests/database/test_ansible_versions.py", "-m", "endurance"


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.versions")
    parser.add_argument("versions", nargs="*", help=f"some of {', '.join(VERSIONS)}")
    parser.add_argument("--short", action="store_true", help=f"fewer tests, on {', '.join(SHORT_VERSIONS)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.versions) - set(VERSIONS):
        parser.error(f"no version {', '.join(sorted(unknown))}; there are {', '.join(VERSIONS)}")
    return arguments


def passes(title, module, *arguments, env=None):
    """Runs a Python module. Its output is printed at the end, since several run side by side."""
    started, streams = time.monotonic(), {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    result = subprocess.run([sys.executable, "-m", module, *arguments], cwd=ROOT, env=env, **streams)
    print(f"== {title}, {time.monotonic() - started:.0f} s\n{result.stdout}", flush=True)
    return not result.returncode


def passes_on(version, is_short):
    tests = SHORT_TESTS if is_short else (*ALL_TESTS, *([FORKLESS] if version in FORKLESS_VERSIONS else []))
    env = os.environ | {"TROUPE_TEST_ANSIBLE_PYTHON": str(python_for(version))}
    paths = PRELOADING, *(f"tests/database/{name}" for name in tests)
    return passes(f"ansible-core {version}", "pytest", "-q", "-m", "not (long or endurance)", *paths, env=env)


def main():
    arguments = parse_arguments()
    versions = arguments.versions or (SHORT_VERSIONS if arguments.short else VERSIONS)
    with ThreadPoolExecutor(max(os.cpu_count(), len(SHORT_VERSIONS))) as pool:
        passed = pool.map(lambda version: passes_on(version, arguments.short), versions)
        results = dict(zip(versions, passed, strict=True))
    if not arguments.short:
        results["a change of version"] = passes("a change of version", "pytest", "-q", *CHANGE_OF_VERSION)
        results["conformance"] = passes("conformance", "tests.conformance", "--short", *versions)
    failed = [name for name, has_passed in results.items() if not has_passed]
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
