"""Where a batch's padding may be skipped: inside a model whose result is known not to read it.

A bare encoder's vectors at padded positions are outputs like any other, and some models use them.
"""

from contextvars import ContextVar
from typing import Any

import torch
from torch import nn

from gg.torch._adoption import Adopted, Forward, has_hooks

padding_is_unread = ContextVar("padding_is_unread", default=False)

# Each classifies a text by its first token.
_CLASSIFIERS = {
    f"{family}ForSequenceClassification"
    for family in ("Bert", "Roberta", "XLMRoberta", "Camembert", "Electra", "DistilBert")
}
_EMBEDDER = "SentenceTransformer"
_AFTER_POOLING = {"Dense", "Normalize"}


def _is_from(cls: type, package: str) -> bool:
    return cls.__module__.partition(".")[0] == package


def may_ignore_padding(cls: type) -> bool:
    if cls.__name__ == _EMBEDDER:
        return _is_from(cls, "sentence_transformers")
    return cls.__name__ in _CLASSIFIERS and _is_from(cls, "transformers")


def _ignores_padding(model: nn.Module) -> bool:
    parts = list(model.children())
    if any(map(has_hooks, parts)):
        return False
    if type(model).__name__ != _EMBEDDER:
        return True
    names = [type(p).__name__ if _is_from(type(p), "sentence_transformers") else "" for p in parts]
    return names[:2] == ["Transformer", "Pooling"] and _AFTER_POOLING.issuperset(names[2:])


class IgnoresPadding(Adopted):
    def _get_name(self) -> str:
        return type(self).__name__

    @staticmethod
    def _gg_forward(original: type[nn.Module]) -> Forward:
        in_torch = original.forward

        def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or not _ignores_padding(self):
                return in_torch(self, *args, **kwargs)
            token = padding_is_unread.set(True)
            try:
                return in_torch(self, *args, **kwargs)
            finally:
                padding_is_unread.reset(token)

        return forward
