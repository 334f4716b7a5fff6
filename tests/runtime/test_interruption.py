"""Ctrl-C ends a call. Each of these would take hours, so a test that ends has shown it."""

import pytest

from processes import linux_only, run_python

pytestmark = linux_only

PRELUDE = """
        import os, signal, threading, warnings
        import numpy as np
        from gg import cpu
        def repeated(*shape, dtype=np.float32):
            return np.broadcast_to(np.ones(shape[-1], dtype), shape)
        def interrupt(call, handler=signal.default_int_handler):
            signal.signal(signal.SIGALRM, handler)
            again = 0 if handler is signal.default_int_handler else 0.02
            signal.setitimer(signal.ITIMER_REAL, 0.02, again)
            try:
                call()
            except KeyboardInterrupt:
                return "interrupted"
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
"""

ENDLESS = {
    "many-queries": "cpu.attention(repeated(1, 2**17, 64), *[repeated(1, 2**24, 64)] * 2)",
    "one-query": "cpu.attention(repeated(1, 1, 64), *[repeated(1, 2**40, 64)] * 2)",
    "gated_delta": "cpu.gated_delta(*[repeated(1, 2**22, 8192)] * 2, repeated(1, 2**22, 32), "
    "*[repeated(1, 2**22)] * 2, np.ones((1, 8192, 32), np.float32))",
    "experts": "cpu.expert_linear(repeated(2**16, 1, 2**22), repeated(3, 64, 2**22), "
    "[[1]] * 2**16)",
    "sum": "cpu.sum(repeated(2**34, 4096))",
    "sum-of-a-row": "cpu.sum(np.broadcast_to(np.float32(1), 2**46))",
    "max": "cpu.max(repeated(2**34, 4096), 0)",
    "search": "cpu.search(repeated(64, 64), repeated(2**40, 64), 3)",
    "top_k": "cpu.top_k(np.broadcast_to(np.float32(1), 2**44), 3)",
}


def run(code, threads=2):
    return run_python(PRELUDE + code, GG_NUM_THREADS=str(threads))


@pytest.mark.parametrize("threads", [1, 3])
def test_every_kind_of_long_call_ends_and_the_next_one_is_right(threads):
    code = f"""
        for name, call in {ENDLESS!r}.items():
            print(name, interrupt(eval("lambda: " + call)), float(cpu.sum(repeated(1024, 1024))))
    """
    assert run(code, threads).splitlines() == [f"{name} interrupted {2.0**20}" for name in ENDLESS]


@pytest.mark.parametrize(
    ("width", "call"),
    [
        (16 * 84, 'cpu.quantize(x, "Q2_K", out=gg.Quantized(out, "Q2_K"))'),
        (2 * 4096, "cpu.gelu(x, out=out.view(x.dtype))"),
        (2 * 4096, "cpu.softmax(x, out=out.view(x.dtype))"),
        (4 * 4096, "cpu.linear(x, repeated(4096, 4096), out=out.view(np.float32))"),
    ],
    ids=["quantize", "gelu", "softmax", "linear"],
)
def test_a_call_that_writes_as_it_goes_stops_before_its_end(width, call):
    """These would take only seconds. Pages that are never written take no memory."""
    code = f"""
        import gg
        cpu.set_isa("scalar")
        x, out = repeated(2**17, 4096, dtype=np.float16), np.zeros((2**17, {width}), np.uint8)
        def once_started(*_):
            if out[0].any():
                signal.setitimer(signal.ITIMER_REAL, 0)
                raise KeyboardInterrupt
        print(interrupt(lambda: {call}, once_started), out[-1].any())
    """
    assert run(code, threads=1) == "interrupted False"


def test_a_handler_that_returns_lets_the_call_go_on_and_may_use_gg():
    code = f"""
        sums = []
        def handler(*_):
            sums.append(float(cpu.sum(repeated(1024, 1024))))
            if len(sums) == 3:
                signal.setitimer(signal.ITIMER_REAL, 0)
                raise KeyboardInterrupt
        print(interrupt(lambda: {ENDLESS["sum"]}, handler), sums[:3])
    """
    assert run(code) == f"interrupted {[2.0**20] * 3}"


def test_a_child_forked_by_another_thread_can_be_interrupted():
    code = f"""
        warnings.simplefilter("ignore", DeprecationWarning)
        def fork():
            if os.fork() == 0:
                os._exit(len(interrupt(lambda: {ENDLESS["sum"]})))
            print(os.waitstatus_to_exitcode(os.wait()[1]))
        threading.Thread(target=fork).start()
    """
    assert run(code) == str(len("interrupted"))


def test_a_child_that_a_handler_forks_gets_an_error_and_not_half_a_result():
    code = f"""
        warnings.simplefilter("ignore", DeprecationWarning)
        def handler(*_):
            signal.setitimer(signal.ITIMER_REAL, 0)
            if os.fork() != 0:
                print(os.wait()[1])
                raise KeyboardInterrupt
        try:
            print(interrupt(lambda: {ENDLESS["sum"]}, handler))
        except RuntimeError as error:
            print("forked" in str(error), flush=True)
            os._exit(0)
    """
    assert run(code).split() == ["True", "0", "interrupted"]
