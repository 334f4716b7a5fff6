"""The cast behind gg convert, which also counts what was lost."""

import itertools

import numpy as np
import pytest

from compare import assert_same_values
from float_formats import COMPUTE_TYPES, DTYPES, exact, hard_values, overflows, rounded
from gg import cpu


@pytest.mark.parametrize("saturate", [False, True])
@pytest.mark.parametrize(
    ("source", "target"), list(itertools.product(["float64", *COMPUTE_TYPES], COMPUTE_TYPES))
)
def test_the_result_and_the_counts(isa, source, target, saturate):
    x = np.random.default_rng(0).choice(hard_values(source, target), 20_011)
    values = exact(x)
    expected = rounded(values, target, "saturate" if saturate else "ieee")
    changed = (exact(expected) != values) & ~np.isnan(values)
    overflowed = overflows(values, target)
    errors = np.abs(exact(expected)[changed & ~overflowed] - values[changed & ~overflowed])

    unaligned_source = memoryview(b"\0" + x.tobytes())[1:]
    unaligned_target = memoryview(bytearray(1 + expected.nbytes))[1:]
    counts = cpu._cast_bytes(unaligned_source, source, unaligned_target, target, saturate)

    assert_same_values(np.frombuffer(unaligned_target, DTYPES[target]), expected, x)
    flushed = changed & (exact(expected) == 0)
    assert counts[:3] == (changed.sum(), flushed.sum(), overflowed.sum())
    assert counts[3] == pytest.approx(errors.max(initial=0), rel=1e-6)


@pytest.mark.parametrize(("source_bytes", "target_bytes"), [(8, 2), (8, 6), (7, 2)])
def test_sizes_that_disagree_are_refused(source_bytes, target_bytes):
    with pytest.raises(ValueError, match=r"src|dst"):
        cpu._cast_bytes(bytes(source_bytes), "float32", bytearray(target_bytes), "float16", False)
