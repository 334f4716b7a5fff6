"""Calibration and evaluation, which run a model through transformers."""

from gg._extras import needs_torch

with needs_torch("Calibrating or evaluating a model"):
    import torch as _torch  # noqa: F401
    import transformers as _transformers  # noqa: F401
