"""Where a pickle of GGUF metadata finds its classes. Users store those, so this can never move."""

from gg.checkpoint._formats.gguf_values import STORED_CLASSES

globals().update({kind.__name__: kind for kind in STORED_CLASSES})
