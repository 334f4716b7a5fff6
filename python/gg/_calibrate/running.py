"""The state that torch is in while it runs a model for us, whatever the caller had set."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

import gg.torch  # noqa: F401 - it lends torch's threads to gg's kernels
from gg import cpu


@contextmanager
def running() -> Iterator[None]:
    dtype, threads = torch.get_default_dtype(), torch.get_num_threads()
    torch.set_default_dtype(torch.float32)
    torch.set_num_threads(cpu.num_threads())  # which knows a container's share of the cores
    was_lent = cpu._use_lent_threads(True)
    try:
        with (
            torch.inference_mode(False),
            torch.no_grad(),
            torch.autocast("cpu", enabled=False),
        ):
            yield
    except RuntimeError as error:
        if "allocate memory" in str(error) or "bad_alloc" in str(error):
            raise MemoryError from None
        raise
    finally:
        cpu._use_lent_threads(was_lent)
        torch.set_default_dtype(dtype)
        torch.set_num_threads(threads)
        cpu.release_memory()
