"""Arrays of which some rows crash the process that reads them."""

import ctypes
import mmap

import numpy as np


def with_unreadable(array, hidden):
    """A copy whose parts along the first axis have pages of their own, and can't be read at the
    indices `hidden`. Each part ends where its pages do."""
    part = array[0].nbytes
    stride = -(-part // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, len(array) * stride), np.uint8).reshape(-1, stride)
    copy = np.ndarray(array.shape, array.dtype, memory, stride - part, (stride, *array.strides[1:]))
    copy[...] = array
    mprotect = ctypes.CDLL(None).mprotect
    mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    for index in hidden:
        assert mprotect(memory[index].ctypes.data, stride, 0) == 0
    return copy
