"""The quick way to normalize a text must agree with the pattern by which matches are mapped back."""

from hypothesis import given, settings
from hypothesis import strategies as st

from troupe_engine.normalizations import ONLY_ALPHANUMERIC, WITHOUT_FILLER

PIECES = st.sampled_from([*"\\nrt%2B0aFm[;1 \n'\"é_\x1b\x1c\x85\xa0\ud800", "\\n", "\x1b[0;31m", "%2F", "%0a"])


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(PIECES, min_size=10).map("".join))
def test_the_quick_rewrite_removes_what_the_pattern_matches(text):
    for normalization in (WITHOUT_FILLER, ONLY_ALPHANUMERIC):
        assert normalization.apply(text) == normalization.pattern.sub("", text)
