"""`load`: a transformers model from its files, one tensor at a time.

transformers builds the model and places the tensors, renaming and tying them as it always does. But
what it gets for each matrix is a weight that is still on disk, which is then read and packed.
"""

import functools
import mmap
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gg import cpu
from gg._cli.progress import progress_bar
from gg._extras import needs_torch
from gg._quantized import Quantized
from gg.checkpoint._common.messages import StrPath, bad_file, quoted, some_of
from gg.checkpoint._formats.header import TensorEntry
from gg.checkpoint._read.files import TensorFile, TensorReader
from gg.checkpoint._read.mapping import load_weights
from gg.torch._accelerate import Weight, adopt_blocks, kept_modules, weights_of
from gg.torch._formats import Values, parse_format
from gg.torch._weight import PackedWeight


def load(path: StrPath, format: Any = None, *, keep: str | Iterable[str] = ()) -> Any:
    raise NotImplementedError
