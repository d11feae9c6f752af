"""Operators that work in pieces, on tensors of several axes that are large enough for that."""

import numpy as np
import pytest
import scipy.special

import tensor_workbench as wb


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)], ids=str)
def test_a_special_function_fills_its_whole_result(axes):
    values = np.random.default_rng(0).uniform(0.1, 3, (40, 50, 60)).transpose(axes)
    np.testing.assert_allclose(wb.special.i1e(wb.from_numpy(values)).numpy(), scipy.special.i1e(values))
