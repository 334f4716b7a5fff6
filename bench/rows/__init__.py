"""The catalogue: every row, with its target. Listing it makes no array and imports no peer.

It has the same ids on every CPU, since the report shows only the rows that it lists.
"""

import importlib
import pkgutil
from collections.abc import Iterable
from types import ModuleType

from bench.harness.contest import Row


def modules() -> dict[str, ModuleType]:
    """This package's modules by name, apart from helpers, whose names start with an underscore."""
    names = [each.name for each in pkgutil.iter_modules(__path__) if each.name[0] != "_"]
    return {name: importlib.import_module(f"{__name__}.{name}") for name in sorted(names)}


def all_rows(pages: Iterable[str] | None = None) -> list[Row]:
    found = modules()
    return [row for name in pages or found for row in found[name].rows()]
