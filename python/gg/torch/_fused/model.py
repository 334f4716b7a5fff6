"""What the plans of whole models share, and that of a BERT on a short text."""

from typing import Any

import torch
from torch import Tensor

from gg.torch._arrays import as_array, float32, rounded
from gg.torch._attention import attends_on_gg, is_set
from gg.torch._fused.block import Fused, Plan, Unfit
from gg.torch._fused.encoder import SLICE_TOKENS, Encoder, FusedEncoder


class Model(Plan):
    def is_usual(self, module: Any, options: dict[str, Any], wanted: tuple[str, ...]) -> bool:
        """Whether the call asks for nothing more than the `wanted` switches."""
        config = module.config
        switches = (getattr(config, n) if options.get(n) is None else options[n] for n in wanted)
        return (
            not any(is_set(options[name]) for name in options if name not in self.ARGUMENTS)
            and all(switch is True for switch in switches)
            and not (config.output_hidden_states or config.output_attentions)
        )


class ShortText(Model):
    """Without padding. On a few tokens, transformers' own code would take a third of the time."""

    CLASSES = (
        *("bert.BertModel", "camembert.CamembertModel"),
        *("roberta.RobertaModel", "xlm_roberta.XLMRobertaModel"),
    )
    ARGUMENTS = ("input_ids", "attention_mask", "token_type_ids", "return_dict")

    def __init__(self, module: Any) -> None:
        if not all(isinstance(layer, FusedEncoder) for layer in module.encoder.layer):
            raise Unfit
        self._layers = [Encoder(layer) for layer in module.encoder.layer]

    def prove(self, module: Any, dtype: torch.dtype) -> None:
        """The original runs the same fused layers, so the bits must be the same."""
        ids = torch.arange(8, device="cpu").reshape(2, 4)
        ids %= module.embeddings.word_embeddings.num_embeddings
        options = {"attention_mask": torch.ones_like(ids), "return_dict": True}
        expected = module._gg_original.forward(module, ids, **options)
        self._result = type(expected)
        result = self.run(module, ids, options, dtype)
        if result is None or list(result) != list(expected):
            raise Unfit
        if not all(map(torch.equal, result.values(), expected.values())):
            raise Unfit

    def run(self, module: Any, ids: Tensor, options: dict[str, Any], dtype: torch.dtype) -> Any:
        mask, settings = options.get("attention_mask"), vars(module.config)
        if ids.dim() != 2 or not 0 < ids.numel() <= SLICE_TOKENS:
            return None
        if mask is not None and not (
            type(mask) is Tensor and mask.shape == ids.shape and as_array(mask).all()
        ):
            return None
        if settings.get("is_decoder") or settings.get("is_causal") or "is_causal" in options:
            return None
        if not self.is_usual(module, options, ("return_dict",)) or not attends_on_gg(module):
            return None
        embedded = module.embeddings(input_ids=ids, token_type_ids=options.get("token_type_ids"))
        x = float32(as_array(embedded))
        for layer in self._layers:
            layer.in_place(x)
            if dtype is not torch.float32:
                x = float32(as_array(rounded(x, dtype)))
        hidden = rounded(x, dtype)
        pooled = None if module.pooler is None else module.pooler(hidden)
        return self._result(last_hidden_state=hidden, pooler_output=pooled)


class FusedShortText(Fused):
    _gg_plan = ShortText
