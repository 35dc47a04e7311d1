"""Which git sources are rejected before git runs, and which versions of Galaxy requirements count as pinned."""

import pytest

from troupe_core.api.sources import GitSource
from troupe_core.runtime.errors import PermanentError
from troupe_rte.prepare.git import validate_source
from troupe_rte.prepare.requirements import PINNED


def test_only_a_version_that_cannot_be_a_branch_or_a_range_is_pinned():
    assert all(map(PINNED.fullmatch, ("1.2.3", "v1.2.3", "==1.2.3", "2.0.0-rc1", "a" * 40)))
    assert not any(map(PINNED.fullmatch, ("1.2.x", "v1.4-stable", "1.2", "1.2.3-fixes", ">=1.0.0")))


@pytest.mark.parametrize("url", ["--upload-pack=touch", "https://git.example/a b"])
def test_a_url_that_git_could_take_for_arguments_is_rejected(url):
    with pytest.raises(PermanentError, match="is not a git URL"):
        validate_source(GitSource(url=url))


@pytest.mark.parametrize("ref", ["--upload-pack=touch", "+main", "main:other", "v*"])
def test_a_ref_that_git_could_take_for_an_option_or_a_refspec_is_rejected(ref):
    with pytest.raises(PermanentError, match="is not a branch, tag or commit"):
        validate_source(GitSource(url="https://git.example/site", ref=ref))
