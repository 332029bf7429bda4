import numpy as np
import pytest
from numpy.testing import assert_array_equal

from spdtorch.io.block import Block
from spdtorch.io.decimals import numbers_in
from spdtorch.runtime.errors import DataError


@pytest.mark.parametrize("alphabet", ["0123456789" * 3 + ".", "0123456789" * 2 + "-.e+ _"])
def test_cells_give_the_very_floats_that_python_parses(alphabet):
    rng = np.random.default_rng(0)
    cells = ["-" * (i % 2) + "".join(rng.choice(list(alphabet), rng.integers(1, 20))) for i in range(5000)]
    expected, faulty = np.full(len(cells), np.nan), []
    for index, cell in enumerate(cells):
        try:
            expected[index] = float(cell.replace("_", "?").strip() or "nan")
        except ValueError:
            faulty.append(index)
    values, faults = numbers_in(np.array(cells, bytes))
    assert_array_equal(values, expected)
    assert faults.tolist() == faulty


@pytest.mark.parametrize(("separator", "between"), [(",", ","), (";", " ; "), ("\t", "\t"), (None, " \t ")])
def test_many_rows_are_read_whole_and_a_fault_has_its_line(separator, between):
    values = np.random.default_rng(0).normal(0, 900, (9000, 12)).round(5)
    values[5000, 3], values[100, 7], values[8000, 0] = 1e-30, np.nan, np.pi
    lines = ["titles", "", *(between.join(map(str, row)) for row in values)]
    assert_array_equal(Block(lines, 1, separator, 12).numbers([7, 0, 3])[0], values[:, [7, 0, 3]])
    for fault, cause in (("1_0", "line 8003 holds '1_0"), ("0" * 300, "where a number or name belongs")):
        with pytest.raises(DataError, match=cause):
            Block([line.replace(str(np.pi), fault) for line in lines], 1, separator, 12).numbers(range(12))
