"""gg.base: the plain C that defines the answers."""

from typing import Any

import numpy as np

import gg.base
from bench.harness.arrays import Array, type_name
from bench.harness.contest import Call


def cast(x: Array, dtype: np.dtype[Any], out: Array | None) -> list[Call]:
    convert = getattr(gg.base, f"{type_name(x.dtype)}_to_{type_name(dtype)}", None)
    return (
        [Call("convert(x, out=out)", {"convert": convert, "x": x, "out": out})] if convert else []
    )
