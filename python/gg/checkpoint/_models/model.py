"""A Hugging Face folder as llama.cpp wants it: its tensors renamed, and its files as metadata."""

from collections.abc import Mapping
from typing import Any

from gg.checkpoint._common.messages import bad_file, blame
from gg.checkpoint._models import card, chat_templates, embedder, tensors
from gg.checkpoint._models.config import TOKEN_IDS, read_config
from gg.checkpoint._models.folder import ModelFolder
from gg.checkpoint._models.generation import read_generation
from gg.checkpoint._models.settings import Settings
from gg.checkpoint._models.vocabularies import read_tokenizer
from gg.checkpoint._sources.repacked import MXFP4
from gg.checkpoint._sources.scaled_weights import DEQUANTIZE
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
            self.config = config = read_config(folder.config)
        # A wrapper may leave these to its text model.
        folder.config |= {key: config.text[key] for key in TOKEN_IDS if key in config.text}
        folder.warn_of_own_code(folder.config_path, Settings(folder.config))
        folder.warn_of_unknown(folder.config_path, config.unknown)
        folder.warnings += config.warnings
        self._pooling = embedder.read_pooling(folder, scores=config.task == "scores")

    def arrange(self, stored: Mapping[str, Source]) -> dict[str, Source]:
        """The file's tensors, in order. A FormatError is about `stored`."""
        folder, config, output = self._folder, self.config, self.config.family.output
        can_embed = "embeds" in config.family.heads.values()
        needs_output = not can_embed or (self._pooling is None and config.task == "generates")
        arranged = tensors.arrange(stored, config, needs_output, folder.warnings)
        if self._pooling is None and output is None:
            folder.warnings.append(
                "the folder has no modules.json to say how to pool, so the model gives a vector "
                "for each token. For one vector, give llama.cpp's tools --pooling mean or cls"
            )
        elif (
            self._pooling is None
            and output
            and not (output.gguf in arranged or config.settings.flag("tie_word_embeddings"))
        ):
            folder.warnings.append(
                "the model has no output matrix and no pooling: it gives a vector for each token, "
                "and any text that llama.cpp generates with it is meaningless"
            )
        if any(tensor.type == MXFP4 for tensor in arranged.values()):
            folder.warnings.append(
                "the experts keep their MXFP4 values, whatever type is asked for. To give them "
                f"another, pass {DEQUANTIZE}"
            )
        divisors = config.rope.tensors.items()
        return {name: Computed(name, folder.config_path, v) for name, v in divisors} | arranged

    def metadata(self) -> dict[str, Any]:
        folder, config, family = self._folder, self.config, self.config.family
        generates = self._pooling is None and family.output is not None
        generation = read_generation(folder, is_used=generates)
        tokenizer = read_tokenizer(folder, config, generation)
        return {
            "general.architecture": family.architecture,
            "general.type": "model",
            **card.metadata(folder),
            **generation.metadata,
            **config.metadata,
            **({family.full_key("pooling_type"): self._pooling} if self._pooling else {}),
            **tokenizer.metadata,
            **chat_templates.metadata(folder, tokenizer),
        }
