"""A host's OpenMP team in place of the pool."""

import pytest

from processes import linux_only, run_python

pytestmark = linux_only

PRELUDE = """
        import ctypes, os, signal, threading, warnings
        import numpy as np
        from gg import cpu
        omp = ctypes.CDLL("libgomp.so.1")
        functions = omp.GOMP_parallel, omp.omp_get_max_threads, omp.omp_get_thread_num
        cpu._lend_openmp(*(ctypes.cast(f, ctypes.c_void_p).value for f in functions))
        large = np.linspace(-6, 6, 2**21, dtype=np.float32)
        expected = cpu.gelu(large).tobytes()
        def threads():
            return set(os.listdir("/proc/self/task"))
        def in_parallel(member):
            omp.GOMP_parallel(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(member), None, 0, 0)
"""


def run(code, **variables):
    settings = {"GG_NUM_THREADS": "1", "OMP_WAIT_POLICY": "PASSIVE", **variables}
    return run_python(PRELUDE + code, **settings)


def test_calls_use_the_hosts_count_and_start_no_thread_of_their_own():
    code = """
        cpu.set_num_threads(7)
        omp.omp_set_num_threads(4)
        print(cpu._use_lent_threads(True), len(threads()))
        cpu.gelu(large)
        team = threads()
        in_parallel(lambda _: None)
        for size in (2**16, 2**17, 2**21):  # also with work for only part of the team
            cpu.gelu(large[:size])
        print(len(team), threads() == team, cpu._use_lent_threads(False))
        cpu.gelu(large)
        print(len(threads() - team))
    """
    assert run(code).split() == ["False", "1", "4", "True", "True", "6"]


def test_the_setting_belongs_to_one_thread():
    code = """
        cpu._use_lent_threads(True)
        other = threading.Thread(target=lambda: print(cpu._use_lent_threads(False)))
        other.start(), other.join()
        print(cpu._use_lent_threads(True))
    """
    assert run(code).split() == ["False", "True"]


@pytest.mark.parametrize("lent", [False, True], ids=["pool", "lent"])
def test_results_are_the_same_on_1_to_64_threads(lent):
    code = f"""
        from operations import CPU_OPERATIONS
        rng = np.random.default_rng(0)
        x, weight = (rng.standard_normal((rows, 768), np.float32) for rows in (600, 320))
        blocks = cpu.quantize(weight, "Q4_K")
        packed, heads = cpu.pack(blocks, compute="int8"), x.reshape(3, -1, 256)[..., :64]
        small = heads / 64
        calls = [
            lambda: cpu.quantize(x, "Q8_0").data,
            lambda: cpu.linear(x[:1], packed),
            lambda: cpu.linear(x, packed),
            lambda: cpu.linear(x[:9], blocks),
            lambda: cpu.attention(heads, heads[:1], heads[1:2], causal=True),
            lambda: cpu.attention(heads[:, :1], *[x.reshape(1, -1, 64)] * 2),
            lambda: cpu.expert_linear(heads, heads[:3], np.indices(heads.shape[:2])[1] % 3),
            lambda: cpu.gated_delta(*[small] * 3, *[small[..., 0]] * 2, small[:, :64].copy()),
            lambda: cpu.sum(x, 0),
            lambda: cpu.top_k(x, 20)[1],
            lambda: cpu.search(weight[:30], x, 5)[1],
        ]
        for operation in CPU_OPERATIONS:
            calls.append(lambda f=operation.call, v=operation.sample((521, 509)): f(v))
        alone = [call().tobytes() for call in calls]
        cpu._use_lent_threads({lent})
        for count in (2, 3, 16, 64):
            cpu.set_num_threads(count), omp.omp_set_num_threads(count)
            print([i for i, call in enumerate(calls) if call().tobytes() != alone[i]])
    """
    assert run(code).split() == ["[]"] * 4


@pytest.mark.parametrize("levels", ["1", "2"])
def test_a_call_inside_a_parallel_region(levels):
    code = """
        same = []
        def member(_):
            cpu._use_lent_threads(True)
            same.append(cpu.gelu(large).tobytes() == expected)
        omp.omp_set_num_threads(3)
        in_parallel(member)
        print(same)
    """
    assert run(code, OMP_MAX_ACTIVE_LEVELS=levels) == "[True, True, True]"


def test_a_forked_child_does_not_wait_for_its_parents_team():
    code = """
        warnings.simplefilter("ignore", DeprecationWarning)
        omp.omp_set_num_threads(3)
        cpu._use_lent_threads(True)
        cpu.gelu(large)
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(len(threads()) if cpu.gelu(large).tobytes() == expected else 0)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run(code) == "3"


def test_nothing_can_be_used_before_it_is_lent():
    code = """
        from gg import cpu
        for call in (lambda: cpu._lend_openmp(0, 0, 0), lambda: cpu._use_lent_threads(True)):
            try:
                call()
            except (ValueError, RuntimeError) as error:
                print(type(error).__name__)
    """
    assert run_python(code).split() == ["ValueError", "RuntimeError"]
