"""The same values laid out in memory in every way that NumPy allows."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from float_formats import bits

GUARD_BYTE = 0xA5


class Layout(NamedTuple):
    """How to place an array of any shape. Axes count from the last, and extra ones are ignored."""

    order: tuple = (0, 1, 2, 3)  # from the axis that varies fastest
    steps: tuple = (1, 1, 1, 1)
    row_padding: int = 0  # in elements
    element_padding: int = 0  # in bytes
    offset: int = 0  # in bytes, from a cache line
    swapped: bool = False

    def _view(self, shape, dtype, memory=None):
        strides = [0] * len(shape)
        extent, first, padding = dtype.itemsize + self.element_padding, 0, self.row_padding
        for axis in (axis for axis in self.order if axis < len(shape)):
            length, step = max(shape[-1 - axis], 1), self.steps[axis]
            strides[-1 - axis] = extent * step
            if step < 0:
                first += (length - 1) * extent * -step
            extent *= length * abs(step) + padding
            padding = 0
        if memory is None:
            memory = np.full(extent + 192 + self.offset, GUARD_BYTE, np.uint8)
        start = 64 + -memory.ctypes.data % 64 + self.offset + first
        return np.ndarray(shape, dtype, memory, start, strides)

    def blank(self, shape, dtype):
        """A view that holds, and is surrounded by, GUARD_BYTE."""
        dtype = np.dtype(dtype)
        swap = self.swapped and dtype.itemsize > 1
        return self._view(tuple(shape), dtype.newbyteorder() if swap else dtype)

    def place(self, values):
        view = self.blank(values.shape, values.dtype)
        codes = bits(values)
        view.view(codes.dtype)[...] = codes if view.dtype.isnative else codes.byteswap()
        return view


def wrote_only_inside(view):
    """Whether the bytes around and between the elements of a Layout's view are as they began."""
    elements = view.view(f"u{view.itemsize}")
    written = elements.copy()
    elements[...] = int.from_bytes(bytes([GUARD_BYTE]) * view.itemsize, "little")
    untouched = bool(np.all(view.base == GUARD_BYTE))
    elements[...] = written
    return untouched


LAYOUTS = {
    "contiguous": Layout(),
    "fortran": Layout(order=(3, 2, 1, 0)),
    "last-two-transposed": Layout(order=(1, 0, 2, 3)),
    "reversed": Layout(steps=(-1, -1, -1, -1)),
    "rows-reversed": Layout(steps=(1, -1, 1, 1)),
    "every-second": Layout(steps=(2, 1, 1, 1)),
    "column-slice": Layout(row_padding=5),
    "odd-stride": Layout(element_padding=1),
    "odd-offset": Layout(offset=19),
    "odd-offset-column-slice": Layout(offset=1, row_padding=3),
    "byte-swapped": Layout(swapped=True),
    "byte-swapped-odd-stride": Layout(swapped=True, element_padding=3, offset=1),
}

any_layout = st.one_of(
    st.sampled_from(list(LAYOUTS.values())),
    st.builds(
        Layout,
        order=st.permutations([0, 1, 2, 3]).map(tuple),
        steps=st.tuples(*[st.sampled_from([1, 1, 1, -1, 2, -2])] * 4),
        row_padding=st.sampled_from([0, 0, 1, 7]),
        element_padding=st.sampled_from([0, 0, 0, 1, 4]),
        offset=st.integers(0, 63),
        swapped=st.booleans(),
    ),
)
