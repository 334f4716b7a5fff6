"""The other tests trust float_formats and formulas, so peers check those here."""

import math

import numpy as np
import pytest

import formulas
from compare import assert_same_bits, assert_same_values, assert_within
from float_formats import DTYPES, NARROW_TYPES, every_value, exact, hard_values, rounded


@pytest.mark.parametrize("name", NARROW_TYPES)
def test_decoding_agrees_with_numpy_and_ml_dtypes(name):
    with np.errstate(invalid="ignore"):
        expected = every_value(name).astype(np.float64)
    assert_same_values(exact(every_value(name)), expected)


@pytest.mark.parametrize("name", NARROW_TYPES)
def test_rounding_agrees_with_numpy_and_ml_dtypes(name):
    x = hard_values("float32", name)
    with np.errstate(all="ignore"):
        expected = x.astype(DTYPES[name])
    assert_same_values(rounded(exact(x), name), expected, x)


@pytest.mark.parametrize("x", [-2.0, -0.5, 0.25, 3.0])
def test_activations_agree_with_their_textbook_forms(x):
    textbook = {
        "gelu": x / 2 * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
        "gelu_erf": x / 2 * (1 + math.erf(x / math.sqrt(2))),
        "gelu_quick": x / (1 + math.exp(-1.702 * x)),
        "silu": x / (1 + math.exp(-x)),
    }
    for name, expected in textbook.items():
        assert formulas.activation(name, np.float64(x)) == pytest.approx(expected, rel=1e-13)


def test_comparisons_notice_a_zero_sign_a_nan_sign_and_a_nan():
    zero, nan = np.zeros(1, np.float32), np.full(1, np.nan, np.float32)
    for compare in (assert_same_bits, assert_same_values):
        with pytest.raises(AssertionError, match="80000000"):
            compare(-zero, zero)
    with pytest.raises(AssertionError, match="differ"):
        assert_same_values(-nan, nan, nan_sign=True)
    with pytest.raises(AssertionError, match="out of bounds"):
        assert_within(nan, np.zeros(1), 1.0)
