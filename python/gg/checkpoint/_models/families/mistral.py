"""Mistral, which llama.cpp runs as a Llama without its window."""

from gg.checkpoint._models.families import windows, wrappers
from gg.checkpoint._models.families.decoder import DECODER
from gg.checkpoint._models.families.llama import LAYER, LLAMA
from gg.checkpoint._models.families.schema import Wrapper

MISTRAL = LLAMA._replace(
    model_type="mistral",
    class_prefix="Mistral",
    checks=(*DECODER.checks, windows.check_ignored),
    defaults={
        **DECODER.defaults,
        **{"max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096},
    },
    layer=LAYER,
    rules=(windows.IGNORED,),
    renames=wrappers.RENAMES,
    unused={**DECODER.unused, **wrappers.UNUSED},
    forces_tokenizer_class=True,
    wrapper=Wrapper("mistral3", "Mistral3", is_tied=True),
    # A shorter window would give other results than llama.cpp's, within the file's context.
    claims=lambda keys: keys.size(windows.WINDOW, 0) >= keys.count("context_length"),
)
