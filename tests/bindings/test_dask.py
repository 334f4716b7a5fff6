import numpy as np
import pytest

from compare import assert_same_bits
from float_formats import random_values
from gg import base, cpu

da = pytest.importorskip("dask.array")

X = np.ones((4, 4), np.float32)


def never_computed():
    def fail(block):
        raise AssertionError("the Dask array was computed")

    return da.from_array(X, chunks=2).map_blocks(fail, meta=X[:0, :0])


@pytest.mark.parametrize(
    "call",
    [
        cpu.gelu,
        base.fp32_to_fp16,
        lambda lazy: cpu.cast(lazy, "float16"),
        lambda lazy: cpu.add(X, lazy),
        lambda lazy: cpu.gelu(X, out=lazy),
        lambda lazy: cpu.get_rows(lazy, [0]),
        lambda lazy: cpu.get_rows(X, lazy.astype(int)),
        lambda lazy: cpu.linear(X, lazy),
        lambda lazy: cpu.softmax([lazy, lazy]),
    ],
)
def test_a_dask_array_is_refused_with_a_hint(call):
    with pytest.raises(TypeError, match="map_blocks"):
        call(never_computed())


def test_map_blocks_works_out_the_type_by_itself():
    x = random_values((10, 6), "float32")
    lazy = da.from_array(x, chunks=(3, 6))
    for function in (cpu.gelu, cpu.softmax, cpu.fp32_to_bf16):
        result = lazy.map_blocks(function)
        assert result.dtype == function(x).dtype
        assert_same_bits(result.compute(scheduler="threads"), function(x))


@pytest.mark.full
def test_a_zarr_store_larger_than_the_clusters_memory_is_cast(tmp_path):
    distributed, zarr = pytest.importorskip("distributed"), pytest.importorskip("zarr")
    workers, memory_limit, chunk_rows = 2, 512 << 20, 4096
    chunk = random_values((chunk_rows, 768), "float32")
    chunks = workers * memory_limit * 5 // 4 // chunk.nbytes

    def embeddings(index):
        return chunk + np.float32(index)

    source = zarr.open_array(
        tmp_path / "fp32.zarr",
        mode="w",
        shape=(chunks * chunk_rows, 768),
        chunks=chunk.shape,
        dtype="float32",
    )
    for index in range(chunks):
        source.blocks[index] = embeddings(index)

    with (
        distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=memory_limit,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            local_directory=str(tmp_path / "workers"),
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        addresses = set(client.nthreads())
        lazy = da.from_zarr(str(tmp_path / "fp32.zarr"))
        assert lazy.nbytes > workers * memory_limit
        halves = lazy.map_blocks(cpu.cast, "float16", overflow="raise", dtype="float16")
        halves.to_zarr(str(tmp_path / "fp16.zarr"))
        activated = lazy.blocks[0].map_blocks(cpu.gelu).compute()
        assert set(client.nthreads()) == addresses, "a worker ran out of memory and was restarted"

    assert_same_bits(activated, cpu.gelu(chunk))
    result = zarr.open_array(tmp_path / "fp16.zarr", mode="r")
    assert result.shape == source.shape
    for index in range(chunks):
        rows = slice(index * chunk_rows, (index + 1) * chunk_rows)
        assert_same_bits(result[rows], embeddings(index).astype(np.float16))
