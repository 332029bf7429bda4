import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from spdtorch.io import decimals

PLAIN = st.from_regex(r"-?[0-9]{1,9}(\.[0-9]{0,9})?|nan", fullmatch=True)
ODD = st.from_regex(r"[-.0-9e ]{0,5}|0\.0{20,24}7|-?[0-9]{15,20}|-nan|nan0", fullmatch=True)


@settings(max_examples=300)
@given(
    cells=st.lists(PLAIN, min_size=6, max_size=6),
    odd=st.none() | ODD,
    separator=st.sampled_from([",", ";", "\t", None]),
    columns=st.sampled_from([None, [2, 0], [0, 3]]),
)
def test_rows_give_the_very_floats_that_numpy_parses(cells, odd, separator, columns):
    cells[3] = cells[3] if odd is None else odd
    rows = [(separator or "  ").join(cells[:3]), (separator or " ").join(cells[3:])]
    try:
        expected = np.loadtxt(rows, delimiter=separator, usecols=columns, comments=None, ndmin=2)
    except ValueError:
        with pytest.raises(ValueError):
            decimals.parse_rows(rows, separator, columns)
    else:
        assert_array_equal(decimals.parse_rows(rows, separator, columns), expected, strict=True)


def test_a_long_table_is_parsed_whole_whatever_some_of_its_rows_hold():
    values = np.random.default_rng(0).normal(0, 900, (9000, 12)).round(5)
    values[5000, 3], values[100, 7] = 1e-30, np.nan
    assert_array_equal(decimals.parse_rows([",".join(map(str, row)) for row in values], ","), values)
