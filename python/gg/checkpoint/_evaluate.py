"""`evaluate`, which imports torch only when it is called."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from gg._progress import share_bar
from gg.checkpoint._common.messages import StrPath

if TYPE_CHECKING:
    from gg._calibrate.evaluation import Evaluation


def evaluate(
    model: StrPath, reference: StrPath, *, text: StrPath | Iterable[StrPath] | None = None
) -> "Evaluation":
    """Measure how far a model's predictions are from those of the model that it was made from.

    Each is a GGUF file, a model folder or a name on the hub, and `reference` is run unrounded.
    `text` is the path of a plain text file, or several. Without it, the reference writes some.

    Returns the dict that `gg eval --json` prints: the mean and the 99th percentile of the KL
    divergence, the share of equal top tokens and both perplexities, each with its standard error.
    It needs the extra `torch`.
    """
    from gg._calibrate import evaluation

    with share_bar() as advance:
        return evaluation.evaluate(model, reference, text, advance)
