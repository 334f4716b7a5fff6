"""A Hugging Face folder as llama.cpp wants it: its tensors renamed, and its files as metadata."""

from collections.abc import Mapping
from typing import Any

from gg.checkpoint._common.messages import bad_file, blame
from gg.checkpoint._models import card, chat_templates, embedder, rope, tensors
from gg.checkpoint._models.config import read_config
from gg.checkpoint._models.folder import ModelFolder
from gg.checkpoint._models.generation import read_generation
from gg.checkpoint._models.vocabularies import read_tokenizer
from gg.checkpoint._sources.source import Computed, Source


def refuse_rotated_weights(folder: ModelFolder) -> None:
    if path := folder.find("hadamard_packing.json"):
        raise bad_file(
            path,
            "it marks the weights as rotated, and gg doesn't undo or record that, so the result "
            "would be another model. Use the unrotated model, or llama.cpp's convert_hf_to_gguf.py",
        )


class Model:
    """What transformers or sentence-transformers would load from a folder."""

    def __init__(self, folder: ModelFolder) -> None:
        self._folder = folder
        refuse_rotated_weights(folder)
        with blame(folder.config_path):
            self._config = config = read_config(folder.config)
        folder.warn_of_own_code(folder.config_path, config.settings)
        folder.warn_of_unknown(folder.config_path, config.unknown)
        self._pooling = embedder.read_pooling(folder)

    def arrange(self, stored: Mapping[str, Source]) -> dict[str, Source]:
        """The file's tensors, in order. A FormatError is about `stored`."""
        folder, config = self._folder, self._config
        needs_output = self._pooling is None and not config.is_bare
        arranged = tensors.arrange(stored, config, needs_output, folder.warnings)
        has_output = config.family.output.gguf in arranged
        if self._pooling is None and not (
            has_output or config.settings.flag("tie_word_embeddings")
        ):
            folder.warnings.append(
                "the model has no output matrix and no pooling: it gives a vector for each token, "
                "and any text that llama.cpp generates with it is meaningless"
            )
        if config.rope.divisors is None:
            return arranged
        divisors = Computed(rope.DIVISORS, folder.config_path, config.rope.divisors)
        return {rope.DIVISORS: divisors, **arranged}

    def metadata(self) -> dict[str, Any]:
        folder, config = self._folder, self._config
        architecture = config.family.architecture
        keys = config.metadata | ({"pooling_type": self._pooling} if self._pooling else {})
        generation = read_generation(folder, is_used=self._pooling is None)
        tokenizer = read_tokenizer(folder, config, generation)
        return {
            "general.architecture": architecture,
            "general.type": "model",
            **card.metadata(folder),
            **generation.metadata,
            **{f"{architecture}.{key}": value for key, value in keys.items()},
            **tokenizer.metadata,
            **chat_templates.metadata(folder, tokenizer),
        }
