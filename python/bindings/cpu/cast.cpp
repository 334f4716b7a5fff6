// gg.cpu's conversions and get_rows.
#include "conversions.h"
#include "cpu/packed.h"
#include "cpu/plain_array.h"
#include "cpu/run.h"

namespace gg {
namespace {

gg_overflow parse_overflow(PyObject* value) {
    if (value == nullptr) return GG_OVERFLOW_IEEE;
    const char* const names[] = {"ieee", "saturate", "raise"};
    for (int mode = 0; mode < 3 && PyUnicode_Check(value); mode++) {
        if (PyUnicode_CompareWithASCIIString(value, names[mode]) == 0) {
            return static_cast<gg_overflow>(mode);
        }
    }
    fail(PyExc_ValueError, R"(cast: overflow is %R; expected "ieee", "saturate" or "raise")",
         value);
}

Ref cast_plain(const Call& call, const PlainArray& x, const PlainArray& out) {
    run(call.function, operators->cast_run, x.data(), x.type, out.data(), out.type, out.count);
    return out.object();
}

template <gg_type kFrom, gg_type kTo>
struct Conversion {
    static Ref convert(const Call& call) {
        if (const PlainArray out(call[1]), x(call[0]);
            out.is_output() && out.type == kTo && x.feeds(out, kFrom)) {
            return cast_plain(call, x, out);
        }
        Operand x = input(call, "x", call[0], {only(kFrom), kFrom, true});
        Result result(call, call.optional(1), {&x});
        result.raw_bits = true;
        run(call.function, operators->cast, x, kTo, GG_OVERFLOW_IEEE, result);
        return result.finish();
    }
};

constexpr Signature kCast = R"(cast($module, x, /, dtype, *, out=None, overflow='ieee')
--

Convert a float array or a gg.Quantized to another float type, in one pass.

Each value is rounded once, to nearest with ties to even. A finite value that is too large becomes
infinite (NaN in float8_e4m3fn) with overflow="ieee", the largest finite value with "saturate", and
an OverflowError with "raise".

>>> gg.cpu.cast([0.1, 1e5], "fp16", overflow="saturate").tolist()
[0.0999755859375, 65504.0]
)";

Ref cast(const Call& call) {
    const Dtype dtype = parse_dtype(call.function, call[1]);
    if (const PlainArray out(call[2]), x(call[0]);
        !call[3] && out.is_output() && dtype.type == out.type && is_compute_type(x.type) &&
        x.feeds(out, x.type)) {
        return cast_plain(call, x, out);
    }
    const gg_overflow mode = parse_overflow(call[3]);
    Operand x = input(call, "x", call[0], {kFloatsOrBlocks, GG_TYPE_F64, false, mode});
    Result result(call, call.optional(2), {&x});
    result.swapped = dtype.swapped;
    run(call.function, operators->cast, x, dtype.type, mode, result);
    return result.finish();
}

constexpr Signature kCastBytes =
    R"(_cast_bytes($module, src, src_dtype, dst, dst_dtype, saturate, /)
--

Cast between raw buffers. Return the counts changed, flushed and overflowed, and the largest error.
)";

Ref cast_bytes(const Call& call) {
    const Operand src(Ref(PyArray_FromBuffer(call[0], PyArray_DescrFromType(NPY_UINT8), -1, 0)));
    const Operand dst(Ref(PyArray_FromBuffer(call[2], PyArray_DescrFromType(NPY_UINT8), -1, 0)));
    const gg_type from = parse_dtype(call.function, call[1]).type;
    const int64_t n = src.count / bytes_of(from, 1);
    const LocalView x(src.data, from, {n});
    const LocalView z(dst.data, parse_dtype(call.function, call[3]).type, {n});
    if (x.bytes() != src.count || z.bytes() != dst.count ||
        !PyArray_ISWRITEABLE(dst.array.array())) {
        fail(PyExc_ValueError, "_cast_bytes: src and dst don't agree in size, or dst is read-only");
    }
    Loss loss;
    run(call.function, operators->cast_counting, x, z, call[4] == Py_True, loss);
    return Ref(Py_BuildValue("LLLd", static_cast<long long>(loss.changed),
                             static_cast<long long>(loss.flushed),
                             static_cast<long long>(loss.overflowed), loss.largest_error));
}

constexpr Signature kGetRows = R"(get_rows($module, table, ids, /, dtype='float32', *, out=None)
--

Look up rows of a float array, a gg.Quantized or a gg.cpu.Packed, and convert them in the same pass.

The result has the shape ids.shape + table.shape[1:], and the values that cast gives. Only those
rows are read. An id outside the table is an IndexError, and so is a negative one.

>>> table = np.arange(6, dtype=np.float16).reshape(3, 2)
>>> gg.cpu.get_rows(table, [2, 0]).tolist()
[[4.0, 5.0], [0.0, 1.0]]
)";

Ref get_rows(const Call& call) {
    const gg_packed* packed = packed_weight(call[0]);
    Operand table =
        input(call, "table", packed ? nullptr : call[0], {kFloatsOrBlocks, GG_TYPE_F64});
    const Dtype dtype = call[2] ? parse_dtype(call.function, call[2]) : Dtype{GG_TYPE_F32};
    const int64_t rows = packed ? packed->shape[0] : table.ndim > 0 ? table.shape[0] : 0;
    Operand ids = ids_input(call, call[1], rows, "table", "rows");
    Result result(call, call.optional(3), {}, {&table, &ids});
    result.swapped = dtype.swapped;
    if (packed != nullptr) {
        run(call.function, operators->get_packed_rows, *packed, ids, dtype.type, result);
    } else {
        run(call.function, operators->get_rows, table, ids, dtype.type, result);
    }
    return result.finish();
}

const Part kPart([](PyObject* module) {
    define_conversions<Conversion>(module);
    define<kCast, cast>(module);
    define<kCastBytes, cast_bytes>(module);
    define<kGetRows, get_rows>(module);
});

}  // namespace
}  // namespace gg
