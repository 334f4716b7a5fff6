"""The pool, the GIL, Python threads and fork."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from compare import assert_same_bits
from gg import base, cpu
from operations import CPU_OPERATIONS, LARGE_SHAPE, OPERATIONS
from processes import linux_only, run_python

PRELUDE = """
        import os, signal, threading, time, warnings
        import numpy as np
        from gg import cpu
        large = np.linspace(-6, 6, 2**22, dtype=np.float32)
        def workers():
            return [task for task in os.listdir("/proc/self/task") if int(task) != os.getpid()]
"""


def another_thread_runs_during(call, attempts):
    """With no forced switches, the other thread can run only if the call gives up the GIL."""
    inside, seen, finished = False, False, False

    def watch():
        nonlocal seen
        while not finished:
            seen |= inside
            time.sleep(1e-4)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        inside = True
        for _ in range(attempts):
            call()
            if seen:
                break
    finally:
        inside, finished = False, True
        watcher.join()
        sys.setswitchinterval(interval)
    return seen


@pytest.mark.parametrize("operation", OPERATIONS, ids=repr)
def test_a_large_call_releases_the_gil_and_a_small_one_keeps_it(operation):
    cpu.set_num_threads(1)
    for shape, attempts, releases in [(LARGE_SHAPE, 2000, True), ((2, 16), 2000, False)]:
        x = operation.sample(shape)
        out = operation.call(x)
        assert another_thread_runs_during(lambda: operation.call(x, out=out), attempts) == releases  # noqa: B023


def test_a_large_fill_releases_the_gil():
    out = np.empty(LARGE_SHAPE, np.float32)
    assert another_thread_runs_during(lambda: cpu.vec_set(out, 1), 5000)


@linux_only
def test_threads_start_only_when_needed_and_sleep_when_idle():
    code = """
        def state(task):
            with open(f"/proc/self/task/{task}/status") as status:
                return [line for line in status if "State" in line or "ctxt_switches" in line]

        assert cpu.num_threads() == 3
        small = large[:1000]
        cpu.gelu(small), cpu.cast(small, "f16"), cpu.add(small, small), cpu.softmax(small)
        cpu.set_num_threads(1)
        cpu.gelu(large)
        cpu.set_num_threads(3)
        print(len(workers()))

        for _ in range(5):
            cpu.gelu(large)
        print(len(workers()))

        for _ in range(100):
            before = [state(task) for task in workers()]
            time.sleep(0.2)
            if [state(task) for task in workers()] == before:
                print(*[lines[0].split()[1] for lines in before])
                break
    """
    assert run_python(PRELUDE + code, GG_NUM_THREADS="3").splitlines() == ["0", "2", "S S"]


@linux_only
def test_each_kind_of_large_call_uses_threads():
    code = """
        x = large.reshape(2048, 2048)
        calls = [
            lambda: cpu.cast(x, "f16"),
            lambda: cpu.cast(x[:, :1000], "f16"),
            lambda: cpu.gelu(x[::-1, ::2]),
            lambda: cpu.add(x, x[0]),
            lambda: cpu.vec_set(x, 1),
            lambda: cpu.get_rows(x, np.arange(2048)),
            lambda: cpu.linear(x[0], x),
            lambda: cpu.softmax(x),
            lambda: cpu.layer_norm(x),
        ]
        for call in calls:
            if os.fork() == 0:
                call()
                os._exit(len(workers()))
            print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
    """
    assert run_python(PRELUDE + code, GG_NUM_THREADS="2").split() == ["1"] * 9


@linux_only
@pytest.mark.parametrize("busy", [False, True], ids=["idle", "while-other-threads-call"])
def test_a_forked_child_gets_the_same_bytes_on_its_own_threads(busy):
    code = f"""
        # Python 3.12 and later warn of any fork in a process that has threads.
        warnings.simplefilter("ignore", DeprecationWarning)
        x = large[::4].copy()
        expected = cpu.gelu(x).tobytes()
        finished = False
        def keep_calling():
            while not finished:
                cpu.silu(x)
        callers = [threading.Thread(target=keep_calling) for _ in range({2 * busy})]
        for caller in callers:
            caller.start()
        for _ in range(10):
            if os.fork() == 0:
                signal.alarm(300)
                same = all(cpu.gelu(x).tobytes() == expected for _ in range(2))
                os._exit(0 if same and workers() else 1)
            print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
        finished = True
        assert cpu.gelu(x).tobytes() == expected
    """
    assert run_python(PRELUDE + code, GG_NUM_THREADS="3").split() == ["0"] * 10


def test_the_interpreter_exits_while_a_daemon_thread_is_in_a_call():
    code = """
        started = threading.Event()
        def keep_calling():
            while True:
                cpu.gelu(large[::2]), cpu.softmax(large[:2**18])
                started.set()
        for _ in range(3):
            threading.Thread(target=keep_calling, daemon=True).start()
        started.wait()
        print("done")
    """
    assert run_python(PRELUDE + code, GG_NUM_THREADS="2") == "done"


@linux_only
def test_the_work_is_done_when_no_thread_can_start():
    code = """
        import resource
        cpu.set_num_threads(1)
        expected, out = cpu.gelu(large), np.zeros_like(large)
        cpu.set_num_threads(4)
        with open("/proc/self/statm") as statm:
            used = int(statm.read().split()[0]) * resource.getpagesize()
        limits = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**16, limits[1]))  # too little for a stack
        cpu.gelu(large, out=out)
        resource.setrlimit(resource.RLIMIT_AS, limits)
        print(len(workers()), np.array_equal(out, expected))
    """
    assert run_python(PRELUDE + code) == "0 True"


def test_many_python_threads_at_once():
    cpu.set_num_threads(3)
    jobs = []
    for seed, operation in enumerate(CPU_OPERATIONS):
        for shape in [(3, 50), (2003, 263)]:
            x = operation.sample(shape, seed)
            jobs.append((operation, x, operation.call(x)))

    def run(job):
        operation, x, expected = job
        assert_same_bits(operation.call(x), expected)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(run, jobs * 3))


def test_settings_may_change_while_other_threads_call():
    x = CPU_OPERATIONS[0].sample(LARGE_SHAPE)
    expected, isas = base.fp32_to_bf16(x), cpu.available_isas()

    def run(turn):
        cpu.set_num_threads(1 + turn % 5)
        cpu.set_isa(isas[turn % len(isas)])
        if turn % 7 == 0:
            cpu.release_memory()
        assert_same_bits(cpu.fp32_to_bf16(x), expected)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, range(100)))
