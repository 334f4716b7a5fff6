"""`load`: a transformers model from its files, one tensor at a time.

transformers builds the model and places the tensors, renaming and tying them as it always does. But
for each matrix it gets a weight that is still on disk, which is then read and packed.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from gg import cpu
from gg._extras import needs_torch
from gg._progress import progress_bar
from gg.torch._accelerate import Weight, adopt_blocks, kept_modules, weights_of
from gg.torch._formats import parse_format
from gg.torch._matrix import Matrix
from gg.torch._threads import on_torch_threads
from gg.torch._weight import PackedWeight, weight_on

if TYPE_CHECKING:
    from gg.torch._files import ModelFiles, Stored


def load(
    path: str | os.PathLike[str], format: Any = None, *, keep: str | Iterable[str] = ()
) -> Any:
    """A transformers model on gg's kernels, as `accelerate` would leave it, in float32.

    `path` is a GGUF file, a Hugging Face folder, or a name on the hub. The float weights are never
    all held, and a model's own code is never run. `format` and `keep` are those of `accelerate`.
    None leaves a GGUF's blocks as they are, and makes a folder's float weights Q8_0.
    """
    with needs_torch("gg.torch.load"):
        from gg.torch._files import open_model

    format = None if format is None else parse_format("load", format)
    return load_files(open_model(path), path, format, keep)


def load_files(
    files: "ModelFiles", path: str | os.PathLike[str], format: str | None, keep: str | Iterable[str]
) -> Any:
    with torch.inference_mode(False):
        model = with_weights_on_disk(files, path)
        in_blocks = {id(model.get_parameter(name)) for name in files.in_blocks}
        kept = kept_modules("load", model, keep)
        # The largest first, while there is room for it twice.
        weights = sorted(weights_of(model), key=lambda weight: -weight.tensor.numel())
        sizes = [weight.tensor.numel() for weight in weights]
        with progress_bar(sum(sizes), counts_bytes=False) as advance:
            for weight, size in zip(weights, sizes, strict=True):
                usual = None if id(weight.tensor) in in_blocks else files.usual_format
                _read(weight, format or usual, kept)
                advance(size)
        adopt_blocks(model, kept)
    return model


def _model_class(config: Any) -> Any:
    import transformers

    for name in config.architectures or ():
        found = getattr(transformers, str(name), None)
        if isinstance(found, type) and issubclass(found, transformers.PreTrainedModel):
            return found
    return transformers.MODEL_MAPPING[type(config)]


@on_torch_threads
def _as_tensor(stored: "Stored") -> Tensor:
    if not stored.is_float:
        return torch.from_numpy(np.array(stored.read()))
    if len(stored.shape) in (2, 3) and all(stored.shape):
        matrix = Matrix(stored.shape, stored.read, stored.columns, stored.multiplier)
        return weight_on(matrix, torch.float32, stored.transposed)
    values = torch.from_numpy(np.asarray(cpu.cast(stored.read(), "float32")))
    return values.mT.contiguous() if stored.transposed else values


@contextmanager
def _no_bar_from_transformers() -> Iterator[None]:
    """It would be full before anything was read."""
    from transformers.utils.logging import set_tqdm_hook

    before = set_tqdm_hook(lambda make, args, options: make(*args, **options | {"disable": True}))
    try:
        yield
    finally:
        set_tqdm_hook(before)


@_no_bar_from_transformers()
def with_weights_on_disk(files: "ModelFiles", path: str | os.PathLike[str]) -> Any:
    from gg.checkpoint._common.messages import bad_file, some_of

    tensors = {name: _as_tensor(stored) for name, stored in files.tensors.items()}
    model, report = _model_class(files.config).from_pretrained(
        None,
        config=files.config,
        state_dict=tensors,
        generation_config=files.generation,
        dtype=torch.float32,
        output_loading_info=True,
        # A configuration could name code on the hub in each of these.
        attn_implementation=None,
        experts_implementation=None,
        use_kernels=False,
        **files.options,
    )
    if missing := sorted(report["missing_keys"]):
        raise bad_file(path, f"{type(model).__name__} needs {some_of(missing)}, which it lacks")
    model.name_or_path = model.config.name_or_path = os.fspath(path)
    return model.eval().requires_grad_(False)


def _read(weight: Weight, format: str | None, kept: set[nn.Module]) -> None:
    tensor, is_understood = weight.tensor, weight.is_understood(kept)
    if is_understood and weight.is_multiplied():
        weight.pack(format)
    elif is_understood and isinstance(tensor, PackedWeight):
        weight.pack(None)  # An embedding that is only looked up keeps its values, and its size.
    elif isinstance(tensor, PackedWeight):
        values = tensor.decode()
        weight.replace(nn.Parameter(values, False) if isinstance(tensor, nn.Parameter) else values)
