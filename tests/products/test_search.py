"""search, against float64 on the stored values."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gg
from compare import assert_same_bits, assert_same_values
from float_formats import COMPUTE_TYPES, FLOAT_TYPES, exact, rounded
from gg import base, cpu
from gg._quantized import WRITABLE_FORMATS
from layouts import any_layout
from processes import linux_only, run_python
from weights import random_weight

METRICS = ["dot", "cosine", "l2"]
FLOATS = [name for name in FLOAT_TYPES if name != "float64"]
BLOCKS = [name for name in base._TYPES if name not in FLOAT_TYPES]
every_metric = pytest.mark.parametrize("metric", METRICS)
# Each count of queries takes another form of the product.
every_form = pytest.mark.parametrize("m", [1, 3, 21, 49])


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def stored(values, kind):
    return cpu.quantize(values, kind) if kind in BLOCKS else rounded(exact(values), kind)


@np.errstate(all="ignore")
def exact_scores(queries, table, metric):
    """Every score, and its bound."""
    q = exact(np.asarray(queries))
    rows = exact(base.dequantize(table) if isinstance(table, gg.Quantized) else table)
    d = rows.shape[1]
    if metric == "l2":
        each = [np.square(q[i] - rows).sum(-1) for i in np.ndindex(q.shape[:-1])]
        scores = np.reshape(each, (*q.shape[:-1], len(rows)))
        scores[scores > np.finfo(np.float32).max] = np.inf
        return scores, 1e-4 * scores + 2.0**-149
    scores = np.einsum("...d,nd->...n", q, rows)
    if metric == "dot":
        return scores, (d + 2) * 2.0**-24 * np.einsum("...d,nd->...n", abs(q), abs(rows))
    lengths = np.linalg.norm(q, axis=-1)[..., None] * np.linalg.norm(rows, axis=1)
    return np.where(lengths == 0, 0, scores / lengths), (d + 4) * 2.0**-23 * (lengths != 0)


@np.errstate(invalid="ignore")
def check(queries, table, k, metric="dot", where=None):
    scores, ids = cpu.search(queries, table, k, metric=metric, where=where)
    truth, bound = exact_scores(queries, table, metric)
    allowed = np.ones(len(table), bool) if where is None else np.asarray(where)
    assert scores.shape == ids.shape == (*truth.shape[:-1], min(k, allowed.sum()))
    assert (scores.dtype, ids.dtype) == (np.float32, np.int64)
    sign = 1 if metric == "l2" else -1
    for i in np.ndindex(truth.shape[:-1]) if ids.size else ():
        found, wanted = scores[i].astype(np.float64), truth[i][ids[i]]
        close = (abs(found - wanted) <= bound[i][ids[i]]) | (found == wanted)
        assert (close | np.isnan(found) & np.isnan(wanted)).all()
        ties = np.where(np.isinf(found) & (metric == "l2"), np.arange(len(found)), ids[i])
        assert np.lexsort((ties, sign * found)).tolist() == list(range(len(found)))
        rest = allowed.copy()
        rest[ids[i]] = False
        assert rest.sum() == allowed.sum() - len(found)
        if np.isnan(found[-1]):
            assert np.isnan(truth[i][rest]).all()
        assert not (sign * truth[i][rest] + bound[i][rest] < sign * found[-1]).any()
    return scores, ids


def assert_same(results, expected):
    assert_same_values(results[0], expected[0])
    np.testing.assert_array_equal(results[1], expected[1])


@pytest.mark.parametrize("kind", FLOATS + BLOCKS)
def test_every_kind_of_table(isa, kind):
    d = 256 if kind in BLOCKS else 131
    if kind in BLOCKS and kind not in WRITABLE_FORMATS:
        table = random_weight(kind, 203, d)
    else:
        table = stored(normal(203, d) * np.linspace(0.5, 2, 203, dtype=np.float32)[:, None], kind)
    for metric in METRICS:
        for m in (1, 3, 21):
            check(normal(m, d, seed=m), table, 4, metric)


@settings(max_examples=300)
@given(
    metric=st.sampled_from(METRICS),
    kinds=st.tuples(st.sampled_from(COMPUTE_TYPES), st.sampled_from([*FLOATS, "Q8_0", "Q4_1"])),
    leading=st.sampled_from([(), (0,), (1,), (2,), (2, 3), (5, 5)]),
    n=st.integers(0, 400),
    d=st.integers(0, 70),
    k=st.integers(0, 30) | st.just(1000),
    share=st.sampled_from([None, 0, 0.1, 0.9]),
    layouts=st.tuples(any_layout, any_layout, any_layout),
)
def test_any_shape_and_layout(metric, kinds, leading, n, d, k, share, layouts):
    if kinds[1] in BLOCKS:
        d = d // 32 * 32 + 32
        table = gg.Quantized(layouts[1].place(stored(normal(n, d), kinds[1]).data), kinds[1])
    else:
        table = layouts[1].place(stored(normal(n, d), kinds[1]))
    where = None if share is None else (np.random.default_rng(n).random(2 * n) < share)[::-2]
    check(layouts[0].place(stored(normal(*leading, d, seed=1), kinds[0])), table, k, metric, where)


@every_metric
@pytest.mark.parametrize("m", [1, 3, 48])
@pytest.mark.parametrize("kind", ["float16", "Q8_0"])
@pytest.mark.parametrize("order", ["best-first", "worst-first", "duplicates"])
def test_threads_change_nothing(metric, m, kind, order):
    queries, values = normal(m, 64, seed=1), normal(9001, 64)
    if order == "duplicates":
        values = values[np.arange(9001) % 7]
    else:
        ranks = np.argsort(exact_scores(queries[0], values, metric)[0])
        values = values[ranks[:: 1 if (order == "best-first") == (metric == "l2") else -1]]
    table = stored(values, kind)
    raw = table.data if kind == "Q8_0" else table.view(np.uint8)
    raw[::100, :2] = 0xFF  # a NaN value, or a NaN scale
    cpu.set_num_threads(1)
    alone = check(queries, table, 25, metric)
    for threads in (2, 3, 16):
        cpu.set_num_threads(threads)
        assert_same(cpu.search(queries, table, 25, metric=metric), alone)


@every_metric
@every_form
@pytest.mark.parametrize("order", "CF")
def test_a_score_depends_on_neither_position_nor_length_nor_where(isa, metric, m, order):
    queries, table = normal(m, 300, seed=1), stored(normal(701, 300), "bfloat16").copy(order)

    def by_row(table, where=None):
        scores, ids = cpu.search(queries, table, len(table), metric=metric, where=where)
        return np.take_along_axis(scores, ids.argsort(), 1)

    everything = by_row(table)
    for part in (slice(5, 6), slice(3, 70), slice(1, None)):
        assert_same_bits(by_row(table[part]), everything[:, part])
    for where in (np.arange(701) % 9 == 4, np.arange(701) % 9 != 4):
        assert_same_bits(by_row(table, where), everything[:, where])


@every_metric
@every_form
def test_duplicates_tie_and_nans_come_last(isa, metric, m):
    table = np.tile(normal(40), (1000, 1))
    table[:995:2, 7] = np.nan
    _, ids = check(normal(m, 40, seed=1), table, 505, metric)
    assert (ids == [*range(1, 995, 2), *range(995, 1000), 0, 2, 4]).all()


@every_metric
def test_a_nan_query_spoils_only_its_own_results(isa, metric):
    queries = normal(3, 20, seed=1)
    queries[1, 3] = np.nan
    assert check(queries, normal(300, 20), 2, metric)[1][1].tolist() == [0, 1]


def test_l2_far_from_the_origin(isa):
    scores, ids = cpu.search([10000], np.float32([[10002], [10001], [10000]]), 3, metric="l2")
    assert (ids.tolist(), scores.tolist()) == ([2, 1, 0], [0, 1, 4])


@every_form
@pytest.mark.parametrize("offset", [3, 100, 1e4, 1e7])
def test_l2_among_near_neighbours(isa, m, offset):
    centre = normal(96, seed=2) * np.float32(offset)
    check(centre + normal(m, 96, seed=1), centre + normal(900, 96), 5, "l2")


@pytest.mark.parametrize("m", [1, 50])
@pytest.mark.parametrize("size", [3e18, 1e19, 1e30, 2e37])
def test_l2_keeps_the_order_of_distances_that_overflow(isa, m, size):
    queries, table = normal(m, 64, seed=1) * np.float32(size), normal(1100, 64) * np.float32(size)
    table[7] = queries[0]
    distances = ((exact(queries)[:, None] - exact(table)) ** 2).sum(-1)
    scores, ids = cpu.search(queries, table, 5, metric="l2")
    best = np.sort(distances)[:, :5]
    np.testing.assert_allclose(np.take_along_axis(distances, ids, -1), best, rtol=2e-4)
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(scores, best.astype(np.float32), rtol=1e-4)


def test_l2_of_very_long_rows():
    table = np.float32([[1.1], [0.7], [1.3]]) * np.ones(2_000_000, np.float32)
    check(np.zeros(2_000_000, np.float32), table, 2, "l2")


@every_form
@pytest.mark.parametrize("metric", ["cosine", "l2"])
@pytest.mark.parametrize("size", [0, 1e-42, 1e-21, 1, 1e18, 1e37])
def test_vectors_whose_squares_leave_float32(isa, metric, m, size):
    sizes = np.float32([1, 0, 1e-42, 1e-25, 1e-21, 1e-9, 1e15, 1e18, 1e37])
    table = normal(450, 70) * np.tile(sizes, 50)[:, None]
    table[77, 3] = np.inf
    for k in (3, 450):
        check(normal(m, 70, seed=1) * np.float32(size), table, k, metric)


def test_a_cosine_never_exceeds_one(isa):
    table = normal(200, 77)
    scores, ids = check(table, table, 1, "cosine")
    assert (scores.max(), ids.ravel().tolist()) == (1, list(range(200)))


def screened_table(name, n, d):
    """Tables long enough for many queries to be screened in int8, and hard for that."""
    values, rng = normal(n, d), np.random.default_rng(3)
    if name == "close":  # scores differ by less than int8's error
        values[::20] = normal(d, seed=1) * 2 + values[::20] * 0.01
    if name == "outlier":  # one value sets its block's scale, and the others round to zero
        values[:, ::32] *= 300
    if name == "lopsided":  # all of a block's values round the same way
        values = (np.round(values * 3) + 0.49 * np.sign(normal(d, seed=1))).astype(np.float32)
        values[:, ::32] = 127
    if name == "hollow":  # all that counts is what one query loses to rounding
        values[:, ::32] = 0
    if name == "sizes":
        values *= rng.choice([1, 0, 1e-40, 1e-12, 1e12, 1e30], (n, 1), p=[0.95, *[0.01] * 5])
    if name == "nan":
        values[::97, 5], values[50::301, 9] = np.nan, np.inf
    return values


@pytest.mark.parametrize(
    "isa",
    [name for name in cpu.available_isas() if name not in ("sse2", "scalar")] or ["scalar"],
    indirect=True,
)
@every_metric
@pytest.mark.parametrize(
    "name", ["normal", "close", "outlier", "lopsided", "hollow", "sizes", "nan"]
)
@pytest.mark.parametrize(("kind", "d"), [("float32", 77), ("bfloat16", 64)])
def test_screening_loses_nothing(isa, metric, name, kind, d):
    """With k at the table's length, every product is worked out."""
    table, queries = stored(screened_table(name, 2500, d), kind), normal(50, d, seed=1)
    queries[1], queries[2, 0], queries[3] = 0, np.nan, queries[3] * 1e-35
    queries[4:20, ::32] *= 0 if name in ("outlier", "lopsided", "hollow") else 300
    queries[4], queries[5] = np.sign(queries[0]) * (np.arange(d) % 32 != 0), queries[5] * 1e5
    queries[20] = np.where(np.arange(d) % 32, 0.49, 127)
    for where in (None, np.arange(2500) % 3 != 0):
        scores, ids = cpu.search(queries, table, 2500, metric=metric, where=where)
        for threads in (1, 2):
            cpu.set_num_threads(threads)
            found = cpu.search(queries, table, 3, metric=metric, where=where)
            assert_same(found, (scores[:, :3], ids[:, :3]))


@every_metric
@pytest.mark.parametrize("kind", ["float16", "float8_e4m3fn", "Q4_0"])
def test_screened_results_against_float64(metric, kind):
    table = stored(normal(1500, 64)[np.arange(4000) % 1500], kind)
    for where in (None, np.arange(4000) % 4 == 1):
        check(normal(48, 64, seed=1), table, 4, metric, where)


@every_metric
def test_more_queries_than_a_batch(metric):
    check(normal(600, 8, seed=1), normal(300, 8), 3, metric)


@every_metric
def test_an_empty_table(metric):
    for result in cpu.search(normal(20, 8), normal(0, 8), 10, metric=metric):
        assert result.shape == (20, 0)
    assert cpu.search(normal(8), normal(0, 8), 10, where=[])[1].shape == (0,)


@pytest.mark.parametrize("m", [1, 3, 300])
@pytest.mark.parametrize(
    ("kind", "compute"),
    [("float16", "float32"), ("bfloat16", "bf16"), ("Q8_0", "int8"), ("Q4_0", "int8")],
)
def test_a_packed_table_gives_the_best_of_linear(isa, kind, compute, m):
    queries = normal(m, 64, seed=1)
    table = cpu.pack(stored(normal(500, 64)[np.arange(1301) % 500], kind), compute=compute)
    products = cpu.linear(queries, table)
    for threads, where in [(1, None), (3, None), (3, np.arange(1301) % 400 < 50)]:
        cpu.set_num_threads(threads)
        hidden = products if where is None else np.where(where, products, -np.inf)
        ids = np.argsort(-hidden, kind="stable")[:, :7]
        expected = np.take_along_axis(products, ids, 1), ids
        assert_same(cpu.search(queries, table, 7, where=where), expected)


def test_a_mapped_table_and_a_list_of_booleans(tmp_path):
    np.save(tmp_path / "table.npy", np.eye(3, dtype=np.float16))
    table = np.load(tmp_path / "table.npy", mmap_mode="r")
    assert cpu.search([1, 3, 2], table, 5, where=[True, False, True])[1].tolist() == [2, 0]


@pytest.mark.parametrize(
    ("changes", "error", "pattern"),
    [
        ({"k": -1}, ValueError, "k is -1; expected 0 or more"),
        ({"k": 2.0}, TypeError, "k is 2.0; expected an integer"),
        ({"queries": normal(2, 5)}, ValueError, r"\(2, 5\) and table has shape \(3, 32\)"),
        ({"queries": np.ones(32)}, TypeError, "queries is float64.*cast"),
        ({"queries": np.float32(1)}, ValueError, "queries"),
        ({"table": normal(32)}, ValueError, r"table has shape \(32,\), but it must be 2-D"),
        ({"table": np.ones((3, 32), np.int8)}, TypeError, "table is int8"),
        ({"metric": "euclid"}, ValueError, '\'euclid\'; expected "dot", "cosine" or "l2"'),
        ({"metric": None}, TypeError, "metric is None"),
        ({"table": cpu.pack(normal(3, 32)), "metric": "l2"}, ValueError, 'only metric="dot"'),
        ({"where": np.ones(4, bool)}, ValueError, r"where has shape \(4,\), but table has 3 rows"),
        ({"where": np.ones((2, 3), bool)}, ValueError, "one boolean for each"),
        ({"where": [0, 2, 1]}, TypeError, "where is int64.*isin"),
    ],
)
def test_refusals(changes, error, pattern):
    arguments = {"queries": normal(32), "table": normal(3, 32), "k": 2, **changes}
    with pytest.raises(error, match=f"search: .*{pattern}"):
        cpu.search(arguments.pop("queries"), arguments.pop("table"), **arguments)


@linux_only
@pytest.mark.parametrize(
    ("n", "d", "metrics"),
    [(100_000, 64, METRICS), pytest.param(1_000_000, 384, ["dot"], marks=pytest.mark.full)],
)
def test_it_never_holds_all_the_scores(n, d, metrics):
    code = f"""
        import pathlib, re, numpy as np, gg.cpu

        def peak():
            return int(re.search(r"VmHWM:(.*)kB", pathlib.Path("/proc/self/status").read_text())[1])

        some = np.random.default_rng(0).standard_normal((1000, {d}), np.float32)
        table = np.tile(some.astype(np.float16), ({n} // 1000, 1))
        gg.cpu.set_num_threads(2)
        before = peak()
        for metric in {metrics}:
            ids = gg.cpu.search(some[:256], table, 10, metric=metric)[1]
        print(peak() - before, *ids[5])
    """
    kib, *ids = map(int, run_python(code).split())
    assert ids == list(range(5, 10_000, 1000))
    assert kib < 8 * 1024
