"""One release, taken through its life. The tests run in the order of their files, and build on each other."""

import pytest

from tests.support.release import Release


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    with Release.installed(tmp_path_factory.mktemp("release")) as installed:
        yield installed


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (release := getattr(item, "funcargs", {}).get("release")):
        report.sections.append(("cluster", release.describe()))
    return report
