"""The manual's recipes, on the inputs that users bring rather than the page's own."""

import os
import re
import signal
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import gg.cpu
from float_formats import exact, rounded

PAGE = (Path(__file__).parents[2] / "docs/guides/recipes.md").read_text(encoding="utf-8")


def recipe(title, until="```"):
    """The names that the section's first example defines."""
    names = {"np": np, "gg": gg, "rng": np.random.default_rng(0)}
    exec(re.search(rf"## {title}.*?```python(.*?){until}", PAGE, re.DOTALL)[1], names)
    return names


@pytest.mark.parametrize(
    ("deviation", "dtype"),
    [
        *((0, dtype) for dtype in (np.float32, np.float16)),
        *((1e-3, dtype) for dtype in (np.float16, ml_dtypes.bfloat16)),
        *((deviation, np.float16) for deviation in (1e-7, 1e4)),
        *((deviation, np.float32) for deviation in (1e-37, 1e-42, 1e37)),
    ],
)
def test_the_fp8_recipe(deviation, dtype):
    weights = np.random.default_rng(0).normal(0, deviation, 4096).astype(dtype)
    names = recipe("Store a tensor in fp8")
    before = weights.astype(np.float64)
    after = names["from_fp8"](*names["to_fp8"](weights))
    assert np.array_equal(weights.astype(np.float64), before)
    # Three bits of fraction, and then the subnormals' step at a scale of max / 448.
    floor = max(np.abs(before).max() / 448, 2.0**-126) / 1024
    assert np.all(np.abs(after - before) <= np.abs(before) / 16 + floor)


def test_each_row_in_fp8_has_its_own_scale():
    weights = rounded(np.outer([1e-20, 0, -1, 1e20], np.linspace(1, 9, 50)), "bfloat16")
    names = recipe("Store a tensor in fp8")
    packed, scale = names["to_fp8"](weights)
    assert np.abs(exact(packed)).max(axis=1).tolist() == [448, 0, 448, 448]
    np.testing.assert_allclose(names["from_fp8"](packed, scale), exact(weights), rtol=1 / 16)


@pytest.mark.parametrize("adapter", ["float32", "bfloat16"])
def test_the_lora_recipe_rounds_as_float64_does(adapter):
    rng = np.random.default_rng(0)
    weight = rounded(rng.normal(0, 0.02, (700, 300)), "bfloat16")
    down, up = (rounded(rng.normal(0, 0.02, shape), adapter) for shape in [(16, 300), (700, 16)])
    update = 0.7 * exact(up) @ exact(down)
    expected = exact(rounded(exact(weight) + update, "bfloat16"))
    narrowed_first = gg.cpu.add(weight, gg.cpu.cast(update, "bf16"))
    recipe("Merge a LoRA")["merge_lora"](weight, down, up, 0.7)
    assert np.mean(exact(weight) != expected) < 1e-3 < 0.03 < np.mean(narrowed_first != expected)


def dask_search():
    pytest.importorskip("distributed")
    return recipe("Search a Zarr store", until="cluster = ")["search_store"]


@pytest.mark.parametrize("k", [5, 400])
def test_the_dask_search_with_ties_nans_and_short_chunks(k):
    search_store, da = dask_search(), pytest.importorskip("dask.array")
    table = np.tile(np.random.default_rng(0).standard_normal((101, 40)), (3, 1)).astype(np.float16)
    table[::7] = np.nan
    found = search_store(table[:9], da.from_array(table, chunks=(50, 16)), k)
    np.testing.assert_equal(found, gg.cpu.search(table[:9], table, k))


@pytest.mark.full
def test_the_dask_search_of_a_store_larger_than_a_worker_that_is_killed(tmp_path):
    search_store = dask_search()
    da, distributed, zarr = map(pytest.importorskip, ("dask.array", "distributed", "zarr"))
    memory_limit, store, killed = 512 << 20, str(tmp_path / "table.zarr"), tmp_path / "killed"
    first = np.random.default_rng(0).standard_normal((16384, 384), np.float32).astype(np.float16)
    # The last chunks repeat the first ones, so that there are ties between workers.
    table = np.concatenate([np.roll(first, index % 40, axis=1) for index in range(54)])
    assert table.nbytes > 1.25 * memory_limit
    zarr.create_array(store, data=table, chunks=first.shape, compressors=None)
    queries = gg.cpu.cast(table[::55_555], "float32")
    expected = gg.cpu.search(queries, table, 10)

    def die_once(chunk, block_id):
        if block_id[0] == 27 and not killed.exists():
            killed.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return chunk

    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit=memory_limit,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            local_directory=str(tmp_path / "workers"),
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        addresses, lazy = set(client.nthreads()), da.from_zarr(store)
        np.testing.assert_equal(search_store(queries, lazy, 10), expected)
        assert set(client.nthreads()) == addresses, "a worker ran out of memory and was restarted"
        doomed = lazy.map_blocks(die_once, meta=first[:0, :0])
        np.testing.assert_equal(search_store(queries, doomed, 10), expected)
        assert killed.exists()
        assert len(addresses & set(client.nthreads())) == 1
        client.wait_for_workers(2)
