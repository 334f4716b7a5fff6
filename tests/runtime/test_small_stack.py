"""Every function works in a thread with 32 KiB of stack, as NumPy's do."""

import os
import platform

import pytest

from processes import run_python

CODE = """
    import sys
    import threading

    import numpy as np

    import gg
    from gg import base, cpu
    from gg._quantized import WRITABLE_FORMATS
    from layouts import LAYOUTS
    from operations import OPERATIONS
    from blocks import SCALE_OFFSETS, random_blocks

    calls = []

    def add(function, *arguments, **options):
        calls.append((function, arguments, options))

    for operation in OPERATIONS:
        for layout in LAYOUTS.values():
            x = layout.place(operation.sample((23, 150)))
            add(operation.call, x)
            add(operation.call, x, out=layout.blank(x.shape, operation.blank().dtype))

    x = np.ones((23, 512), np.float16)
    for name in WRITABLE_FORMATS:
        add(cpu.quantize, x, name)
        add(cpu.quantize, np.asfortranarray(x), name, importance=x[0])
        add(cpu.quantize, x[:, :256], name, importance=np.ones((256, 256), np.float16).T)
    for name in SCALE_OFFSETS:
        data = random_blocks(name, (40,), 512 // base._TYPES[name][1])
        for q in gg.Quantized(data, name), gg.Quantized(np.asfortranarray(data), name):
            add(base.dequantize, q)
            add(cpu.cast, q, "bf16", overflow="raise")
            add(cpu.get_rows, q, np.int16([3, 1]), "fp16", out=np.empty((512, 2), np.float16).T)
            for rows in (1, 3, 23):
                add(cpu.linear, x[:rows], q)
        for compute in ("float32", "int8"):
            add(cpu.pack, q, compute=compute)
            packed = cpu.pack(q, compute=compute)
            add(packed.__reduce__)
            for rows in (1, 23):
                add(cpu.linear, x[:rows], packed)
    for compute in ("float32", "bf16"):
        add(cpu.pack, x.T, compute=compute)
        for rows in (1, 3, 23):
            add(cpu.linear, np.asfortranarray(x[:rows]), cpu.pack(x, compute=compute))
    for rows in (1, 3, 23):
        add(cpu.linear, x[:rows], np.ones((512, 600), np.float16).T)
    for layout in LAYOUTS.values():
        y = layout.place(x)
        for axis in (0, 1):
            add(cpu.sum, y, axis)
            add(cpu.max, y, axis)
        add(cpu.top_k, y, 5)
        for table in (y, cpu.quantize(x, "Q4_K")):
            for rows in (1, 3, 23):
                add(cpu.search, y[:rows], table, 5, metric="l2")
        for rows in (1, 23):
            add(cpu.attention, y[None, :rows], y[None], y[None], mask=y[:rows, :23], causal=True)
            blocks = gg.Quantized(layout.place(cpu.quantize(x[None], "Q4_0").data), "Q4_0")
            add(cpu.attention, y[None, :rows], blocks, blocks, causal=True, window=9, sinks=[0])
            for weight in (y[None], blocks, cpu.pack(blocks, compute="int8")):
                add(cpu.expert_linear, y[:rows], weight, [0] * rows, y[None, :, 0])
            state = layout.place(np.zeros((1, 512, 512), np.float32))
            add(cpu.gated_delta, *[y[None, :rows]] * 3, *[y[:1, :rows]] * 2, state)
    many = np.random.default_rng(0).standard_normal((3000, 64), np.float32)
    add(cpu.search, many[:50], many, 1)
    add(cpu.search, x, cpu.pack(x), 5)
    add(cpu.vec_set, x[::2, ::3], 1)

    # A refusal unwinds the stack, and that takes some too.
    refused = [
        (OverflowError, lambda: cpu.cast(np.full((9, 9), 1e9).T[::2], "fp16", overflow="raise")),
        (OverflowError, lambda: cpu.quantize(np.full(32, 1e9, np.float32), "Q4_0")),
        (IndexError, lambda: cpu.get_rows(x, np.array([99]))),
        (ValueError, lambda: cpu.linear(x, x.T)),
    ]

    def work():
        for isa in cpu.available_isas():
            cpu.set_isa(isa)
            for function, arguments, options in calls:
                function(*arguments, **options)
        for error, function in refused:
            try:
                function()
            except error:
                print("refused")

    threading.stack_size(32768 if sys.version_info < (3, 15) else 53248)  # the least allowed
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
"""


@pytest.mark.skipif(
    platform.machine() != "x86_64" or os.sysconf("SC_THREAD_STACK_MIN") > 32768,
    reason="this system has no threads so small",
)
def test_every_function_and_layout():
    assert run_python(CODE).split() == ["refused"] * 4
