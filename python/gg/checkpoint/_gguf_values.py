"""Where a pickle of GGUF metadata finds its classes. Users store those, so this can never move."""

from gg.checkpoint._formats.gguf_values import (  # noqa: F401
    Float64,
    Int8,
    Int16,
    Int32,
    Int64,
    TypedList,
    UInt8,
    UInt16,
    UInt64,
)
