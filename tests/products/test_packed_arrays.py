"""A Packed as an array: unpacking it, looking up its rows, stacks of experts, and its memory."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import gg
from compare import assert_same_bits
from float_formats import DTYPES, rounded
from gg import cpu
from layouts import any_layout, wrote_only_inside
from processes import linux_only, run_python
from weights import FLOATS, SCALES, random_weight, values_of

NAMES = [*FLOATS, *SCALES]


def stored(weight):
    return weight.data if isinstance(weight, gg.Quantized) else weight


def random_stack(name, *shape):
    flat = random_weight(name, int(np.prod(shape[:-1])), shape[-1])
    data = stored(flat).reshape(*shape[:-1], stored(flat).shape[-1])
    return data if name in FLOATS else gg.Quantized(data, name)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("shape", [(35, 600), (3, 21, 40), (0, 4, 5), (2, 0, 5), (2, 3, 0)])
def test_unpack_gives_the_weight_back(name, shape):
    weight = random_stack(name, *shape)
    packed = cpu.pack(weight)
    assert (packed.format, packed.shape, len(packed)) == (name, weight.shape, shape[0])
    for each in (packed, pickle.loads(pickle.dumps(packed))):
        again = each.unpack()
        assert (type(again), again.shape) == (type(weight), weight.shape)
        assert stored(again).tobytes() == stored(weight).tobytes()


@pytest.mark.parametrize("name", NAMES)
def test_every_row_can_be_looked_up(isa, name):
    weight, ids = random_weight(name, 37, 1100), np.arange(37)[::-1]
    rows = cpu.get_rows(cpu.pack(weight, compute="float32" if name in FLOATS else "int8"), ids)
    np.testing.assert_array_equal(rows, values_of(weight)[ids])


@settings(max_examples=100)
@given(
    name=st.sampled_from(NAMES),
    shape=array_shapes(min_dims=2, max_dims=3, min_side=1, max_side=40),
    batch=array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=4),
    dtype=st.sampled_from(["float32", "float16", "bfloat16", "float64"]),
    layout=any_layout,
)
def test_look_ups_of_any_shape_type_and_layout(name, shape, batch, dtype, layout):
    weight = random_stack(name, *shape)
    ids = np.random.default_rng(0).integers(0, shape[0], batch, np.uint8)
    values = values_of(weight)[ids]
    out = layout.blank(values.shape, DTYPES[dtype])
    assert cpu.get_rows(cpu.pack(weight), ids, dtype, out=out) is out
    np.testing.assert_array_equal(cpu.cast(out, "float64"), rounded(values, dtype).astype(float))
    assert wrote_only_inside(out)


def test_a_large_look_up_on_several_threads():
    cpu.set_num_threads(3)
    weight, ids = random_weight("Q6_K", 500, 512), np.random.default_rng(0).integers(0, 500, 2000)
    assert_same_bits(cpu.get_rows(cpu.pack(weight), ids), values_of(weight)[ids].astype(np.float32))


@pytest.mark.parametrize("id", [-1, 5, 15])
def test_an_id_outside_the_table_is_refused_though_its_panel_has_room(id):
    out = np.full((2, 4), 7, np.float32)
    with pytest.raises(IndexError, match=rf"ids\[1\] is {id}, but table has 5 rows"):
        cpu.get_rows(cpu.pack(np.ones((5, 4), np.float16)), [0, id], out=out)
    assert np.all(out == 7)


@pytest.mark.parametrize("convert", [np.asarray, np.array, np.sum, lambda packed: cpu.gelu(packed)])
def test_a_packed_is_no_array(convert):
    with pytest.raises(TypeError, match="unpack"):
        convert(cpu.pack(np.ones((5, 4), np.float16)))


@pytest.mark.parametrize("call", [cpu.linear, lambda x, table: cpu.search(x, table, 1)])
def test_a_stack_is_no_matrix(call):
    with pytest.raises(ValueError, match=r"shape \(2, 3, 4\), but it must be 2-D"):
        call(np.ones(4, np.float32), cpu.pack(np.ones((2, 3, 4), np.float16)))


@linux_only
def test_keeping_every_other_weight_takes_few_maps():
    code = """
        import numpy as np
        from gg import cpu

        def maps():
            with open("/proc/self/maps") as lines:
                return len(lines.readlines())

        weight, before = np.ones((16, 512), np.float32), maps()
        kept = [cpu.pack(i * weight) for i in range(3000)][::2]
        assert all(cpu.linear(weight[0], w)[5] == 1024 * i for i, w in enumerate(kept))
        print(maps() - before)
    """
    assert int(run_python(code)) < 50


@linux_only
def test_a_mapped_weight_is_not_held_twice(tmp_path):
    gg.checkpoint.save(tmp_path / "w.gguf", {"w": np.ones((8192, 4096), np.float16)})
    code = """
        import numpy as np
        import gg.checkpoint
        from gg import cpu

        def peak():
            with open("/proc/self/status") as lines:
                return next(int(line.split()[1]) for line in lines if "VmHWM" in line) / 1024

        cpu.set_num_threads(2)
        weight, before = gg.checkpoint.open("w.gguf")["w"], peak()
        packed = cpu.pack(weight)
        print(peak() - before)
        assert np.all(weight == 1) and np.all(packed.unpack() == 1)
    """
    assert 60 < float(run_python(code, cwd=tmp_path)) < 1.3 * 64


@pytest.mark.parametrize("mode", ["c", "r+"])
def test_packing_keeps_what_was_written_to_a_map(tmp_path, mode):
    np.zeros((2048, 1024), np.float32).tofile(tmp_path / "w")
    weight = np.memmap(tmp_path / "w", np.float32, mode, shape=(2048, 1024))
    weight[:] = 3
    weight.flags.writeable = False
    assert np.all(cpu.pack(weight).unpack() == 3)
    assert np.all(weight == 3)
