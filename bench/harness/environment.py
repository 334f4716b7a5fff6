"""Thread settings that BLAS and OpenMP read once, when they load. So this imports neither."""

from collections.abc import MutableMapping

_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "GG_NUM_THREADS")
# Some images pin these for reproducible results, which slows NumPy's matmul.
_HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def level_the_field(environ: MutableMapping[str, str], threads: int) -> None:
    environ.update(dict.fromkeys(_THREAD_COUNTS, str(threads)))
    for name in _HANDICAPS:
        environ.pop(name, None)
