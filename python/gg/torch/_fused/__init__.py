"""Blocks of transformers' models that run as a few calls of gg, with no tensor between them."""

from gg.torch._fused import decoder, delta, encoder, gemma, model, parts, step
from gg.torch._fused.block import Fused

__all__ = ["FUSED", "Fused"]

_KINDS = (
    *(parts.FusedNorm, parts.FusedMLP, delta.FusedDelta),
    *(encoder.FusedEncoder, decoder.FusedDecoder, gemma.FusedGemma),
    *(model.FusedShortText, step.FusedStep),
)
FUSED: dict[str, type[Fused]] = {
    f"transformers.models.{family}.modeling_{family}.{name}": kind
    for kind in _KINDS
    for family, name in (key.split(".") for key in kind._gg_plan.CLASSES)
}
"""By the exact class, since a random input can't reveal every difference, such as a clamp."""
