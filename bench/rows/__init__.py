"""The catalogue: every row, with its target. Listing it makes no array and imports no peer."""

from bench.contest import Row
from bench.rows import conversions, elementwise, lookups, reductions, scaling, views


def all_rows() -> list[Row]:
    modules = (conversions, elementwise, lookups, reductions, views, scaling)
    return [row for module in modules for row in module.rows()]
