"""What to say when an optional dependency is missing."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_torch(feature: str) -> Iterator[None]:
    """Put it around the import of torch or transformers."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in ("torch", "transformers"):
            raise
        raise ModuleNotFoundError(
            f"{feature} needs {error.name}. Install gg with its extra, from gg's folder: "
            'pip install ".[torch]"',
            name=error.name,
        ) from None
