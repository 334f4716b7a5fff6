"""Assertions that fail in hexadecimal, at the first element that is wrong."""

import numpy as np

from float_formats import bits, exact, name_of


def _assert_none(wrong, actual, expected, inputs):
    if not np.any(wrong):
        return
    index = tuple(int(i) for i in np.argwhere(np.atleast_1d(wrong))[0])

    def show(array):
        return f"{int(np.atleast_1d(bits(array))[index]):X}"

    source = "" if inputs is None else f" for the input {show(inputs)}"
    raise AssertionError(
        f"{np.count_nonzero(wrong)} of {np.size(wrong)} differ; "
        f"{list(index)} is {show(actual)}, not {show(expected)}{source}"
    )


def _assert_same_kind(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    assert name_of(actual.dtype) == name_of(expected.dtype)


def assert_same_bits(actual, expected, inputs=None):
    _assert_same_kind(actual, expected)
    _assert_none(bits(actual) != bits(expected), actual, expected, inputs)


def assert_same_values(actual, expected, inputs=None, *, nan_sign=False):
    """The same bits, except that any NaN matches any other (of its sign, with nan_sign)."""
    _assert_same_kind(actual, expected)
    differ = bits(actual) != bits(expected)
    if np.any(differ):
        ours, theirs = exact(actual), exact(expected)
        matching_nans = np.isnan(ours) & np.isnan(theirs)
        if nan_sign:
            matching_nans &= np.signbit(ours) == np.signbit(theirs)
        _assert_none(differ & ~matching_nans, actual, expected, inputs)


def assert_within(actual, expected, bound):
    """Each element lies within its bound of the float64 answer."""
    assert np.shape(actual) == np.shape(expected)
    error = np.abs(exact(actual) - expected)
    outside = ~(error <= bound)
    if np.any(outside):
        index = tuple(int(i) for i in np.argwhere(outside)[0])
        raise AssertionError(
            f"{np.count_nonzero(outside)} of {outside.size} are out of bounds; {list(index)} is "
            f"{exact(actual)[index]!r}, not {expected[index]!r} "
            f"± {np.broadcast_to(bound, error.shape)[index]:.3g}"
        )


def half_step(values, name):
    """The most that rounding a float32 result to the type can add to its error."""
    if name == "float32":
        return 0.0
    fraction_bits, smallest = {"float16": (10, 2.0**-24), "bfloat16": (7, 2.0**-133)}[name]
    return np.maximum(np.abs(values) * 2.0**-fraction_bits, smallest) / 2
