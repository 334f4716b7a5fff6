"""What quantize is held to in each format, against ggml_quantize_chunk."""

from typing import NamedTuple


class Targets(NamedTuple):
    code_bits: int
    error: float
    """Ours over ggml's, at most. With importance it is 1 for every format."""
    speed: float
    """Ours over ggml's, at least."""
    weighted_speed: float = 4


# GPT-2's divergence under a matrix of importance, over ggml's under its diagonal: at most.
MOMENTS_TARGET = 0.7

TARGETS = {
    "Q1_0": Targets(1, 1.0, 1, 1),
    "TQ1_0": Targets(1, 1.0, 1, 1),
    "TQ2_0": Targets(1, 1.0, 1, 1),
    "Q2_0": Targets(2, 1.0, 1, 1),
    "Q2_K": Targets(2, 0.92, 8),
    "Q3_K": Targets(3, 0.97, 3),
    "MXFP4": Targets(4, 1.0, 3, 3),
    "IQ4_XS": Targets(4, 0.99, 4),
    "IQ4_NL": Targets(4, 0.99, 4),
    "Q4_0": Targets(4, 0.96, 1),
    "Q4_K": Targets(4, 0.985, 8),
    "NVFP4": Targets(3, 1.0, 1, 1),
    "Q4_1": Targets(4, 0.92, 0.25),
    "Q5_0": Targets(5, 0.96, 1),
    "Q5_K": Targets(5, 0.985, 8),
    "Q5_1": Targets(5, 0.92, 0.25),
    "Q6_K": Targets(6, 0.985, 5),
    "Q8_0": Targets(8, 1.0, 3, 3),
}
