"""Tests that text which a spreadsheet would run as a formula stays text in CSV."""

import csv

import pytest

from troupe_core.values.spreadsheets import format_csv


@pytest.mark.parametrize("sign", "=+-@\uff1d\uff0b\uff0d\uff20")
def test_a_sign_gets_an_apostrophe_wherever_a_cell_could_start(sign):
    texts = [f"{space}{sign}1" for space in ("", " ", "\t", "\u00a0", "\u3000")]
    [cells] = csv.reader([format_csv([[*texts, f'a;"{sign}1', f"a{sign}1", -1]])])
    assert cells == [*(f"'{text}" for text in texts), f"a;'\"{sign}1", f"a{sign}1", "-1"]
