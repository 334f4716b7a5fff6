"""The code that an error advises is run, and must give what the user meant."""

import re

import numpy as np
import pytest

from gg import cpu

VECTORS = np.random.default_rng(0).standard_normal((20, 16), np.float32)


def following_advice(table):
    with pytest.raises(TypeError, match="search: table") as error:
        cpu.search(VECTORS, table, 1)
    code = re.search(r"pass (np\..*?)(\. |$)", str(error.value))[1]
    return eval(code, {"np": np, "table": table})


def columns():
    pd, pa = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")
    for rows in (list(VECTORS), VECTORS.tolist()):
        series = pd.Series(rows, index=range(100, 120))
        yield from (series, series.to_numpy())
    for kind in (pa.list_(pa.float32()), pa.large_list(pa.float64()), pa.list_(pa.float32(), 16)):
        array = pa.array(VECTORS.tolist(), kind)
        yield from (array, pa.chunked_array([array[:7], array[7:]]))
        yield pd.Series(array, dtype=pd.ArrowDtype(kind))


def test_a_column_of_vectors():
    for column in columns():
        table = following_advice(column)
        assert table.dtype == np.float32
        np.testing.assert_array_equal(table, VECTORS)


@pytest.mark.parametrize("signed", [False, True])
def test_binary_embeddings(signed):
    bits = np.packbits(VECTORS > 0, axis=-1)
    table = following_advice((bits.astype(int) - 128).astype(np.int8) if signed else bits)
    assert table.dtype == np.float32
    np.testing.assert_array_equal(table, np.sign(VECTORS))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_search_never_advises_astype_for_bytes(dtype):
    codes = np.ones((20, 16), dtype)
    for queries, table in [(codes, VECTORS), (VECTORS, codes)]:
        with pytest.raises(TypeError, match="unpackbits") as error:
            cpu.search(queries, table, 1)
        assert "astype" not in str(error.value)
