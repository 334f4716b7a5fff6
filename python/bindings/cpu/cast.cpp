// gg.cpu.cast, and the cast that gg.checkpoint streams files through.
#include <atomic>
#include <cmath>

#include "conversions.h"
#include "cpu/functions.h"
#include "dispatch/dispatch.h"
#include "operand.h"
#include "ops/converter.h"
#include "row_pieces.h"
#include "shortcut.h"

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

void visit_values(const Operand& x, bool in_c_order, Kernel visit) {
    if (is_float_type(x.type)) return visit_elements(x, in_c_order, visit);
    const RowArray rows(x, x.dense ? 0 : x.ndim - 1);
    Schedule plan = schedule(8 * moving(x.count));
    if (in_c_order) plan.threads = 1;
    RowPieces(rows, x.type, nullptr).convert_all(plan, visit);
}

double value_at(const char* row, gg_type type, int64_t index) {
    const int64_t block = gg_type_block_values(type);
    double values[256];
    gg_cast(row + bytes_of(type, index), type, values, GG_TYPE_F64, GG_OVERFLOW_IEEE, block);
    return values[index % block];
}

// A quick scan in any order comes first, since only an error needs the position.
void raise_any_overflow(const Operand& x, gg_type to, const Converter& converter) {
    std::atomic<bool> overflows = false;
    visit_values(x, false, [&](const Rows& job) {
        for (int64_t row = 0; row < job.rows && !overflows; row++) {
            if (converter.first_overflow(job.x + row * job.x_stride, job.n) < job.n)
                overflows = true;
        }
    });
    if (!overflows) return;

    int64_t position = 0;
    double value = 0;
    bool found = false;
    visit_values(x, true, [&](const Rows& job) {
        for (int64_t row = 0; row < job.rows && !found; row++) {
            const char* src = job.x + row * job.x_stride;
            const int64_t index = converter.first_overflow(src, job.n);
            position += index;
            found = index < job.n;
            if (found) value = value_at(src, x.type, index);
        }
    });
    call_intake("refuse_overflow", "LOds", static_cast<long long>(position),
                Shape(x.value_shape()).tuple().get(), value, gg_type_name(to));
}

constexpr Signature kCast = {"cast",
                             {"x", "dtype", "out", "overflow"},
                             1,
                             2,
                             2,
                             R"(cast($module, x, /, dtype, *, out=None, overflow='ieee')
--

Convert a float array or a gg.Quantized to another float type, in one pass.

Each value is rounded once, to nearest with ties to even. A finite value that is too large becomes
infinite (NaN in float8_e4m3fn) with overflow="ieee", the largest finite value with "saturate", and
an OverflowError with "raise".

>>> gg.cpu.cast([0.1, 1e5], "fp16", overflow="saturate").tolist()
[0.0999755859375, 65504.0]
)"};

Ref cast(const Call& call) {
    if (const PlainArray out(call[2]), x(call[0]);
        !call[3] && out.is_output() && is_compute_type(x.type) && x.feeds(out, x.type)) {
        const Dtype dtype = parse_dtype(call.function, call[1]);
        if (dtype.type == out.type && !dtype.swapped)
            return out.fill_with(conversion_kernel(x.type, out.type), x.data());
    }
    Operand x = input(call, "x", call[0], kFloatsOrBlocks);
    const Dtype dtype = parse_dtype(call.function, call[1]);
    const gg_overflow mode = parse_overflow(call[3]);
    Result result(call, call.optional(2), dtype, x.value_shape(), &x);
    const Converter converter(active_kernels().cast, x.type, dtype.type,
                              mode == GG_OVERFLOW_SATURATE);
    if (mode == GG_OVERFLOW_RAISE && converter.can_overflow()) {
        raise_any_overflow(x, dtype.type, converter);
    }
    result.protect(x, is_float_type(x.type));
    if (is_float_type(x.type)) {
        map_elements({&x, nullptr, result}, converter);
    } else {
        convert_blocks(x, x.type, result, converter);
    }
    return result.finish();
}

class HeldBuffer {
public:
    HeldBuffer(PyObject* object, int flags) {
        if (PyObject_GetBuffer(object, &buffer_, flags) < 0) throw PythonError{};
    }
    ~HeldBuffer() { PyBuffer_Release(&buffer_); }
    HeldBuffer(const HeldBuffer&) = delete;
    HeldBuffer& operator=(const HeldBuffer&) = delete;

    char* data() const { return static_cast<char*>(buffer_.buf); }
    int64_t size() const { return buffer_.len; }

private:
    Py_buffer buffer_ = {};
};

// float64 doesn't fit the kernels' lanes, and is rare in model files.
void count_double_loss(const Rows& piece, gg_type to, const Converter& converter, Loss& loss) {
    for (int64_t i = 0; i < piece.n; i++) {
        const char* src = piece.x + i * sizeof(double);
        const double after = value_at(piece.z, to, i);
        const double error = std::fabs(value_at(src, GG_TYPE_F64, 0) - after);
        if (!(error > 0)) continue;
        const bool overflowed = converter.first_overflow(src, 1) == 0;
        loss.changed++;
        loss.flushed += after == 0 ? 1 : 0;
        loss.overflowed += overflowed ? 1 : 0;
        if (!overflowed) loss.largest_error = std::max(loss.largest_error, error);
    }
}

constexpr Signature kCastBytes = {
    "_cast_bytes",
    {"src", "src_dtype", "dst", "dst_dtype", "saturate"},
    5,
    5,
    5,
    R"(_cast_bytes($module, src, src_dtype, dst, dst_dtype, saturate, /)
--

Cast between raw buffers. Return the counts changed, flushed and overflowed, and the largest error.
)"};

Ref cast_bytes(const Call& call) {
    const HeldBuffer src(call[0], PyBUF_SIMPLE);
    const HeldBuffer dst(call[2], PyBUF_WRITABLE);
    const gg_type from = parse_dtype(call.function, call[1]).type;
    const gg_type to = parse_dtype(call.function, call[3]).type;
    const int64_t n = src.size() / gg_type_block_bytes(from);
    if (!(is_compute_type(from) || from == GG_TYPE_F64) || !is_compute_type(to) ||
        src.size() != bytes_of(from, n) || dst.size() != bytes_of(to, n)) {
        fail(PyExc_ValueError, "_cast_bytes: src and dst don't agree in type or size");
    }
    const CastKernels& kernels = active_kernels().cast;
    const Converter converter(kernels, from, to, call[4] == Py_True);
    Loss loss;
    execute({1, false, false}, 1, [&](int64_t, int64_t, int) {
        constexpr int64_t kPiece = 4096;  // is still in the first cache when it is counted
        for (int64_t i = 0; i < n; i += kPiece) {
            const Rows piece = {src.data() + bytes_of(from, i), nullptr,
                                dst.data() + bytes_of(to, i), std::min(kPiece, n - i)};
            converter(piece);
            if (from == GG_TYPE_F64) {
                count_double_loss(piece, to, converter, loss);
            } else {
                kernels.count_loss[from][to](piece.x, piece.z, piece.n, loss);
            }
        }
    });
    return Ref(Py_BuildValue("LLLd", static_cast<long long>(loss.changed),
                             static_cast<long long>(loss.flushed),
                             static_cast<long long>(loss.overflowed), loss.largest_error));
}

}  // namespace

MapKernel conversion_kernel(gg_type from, gg_type to) {
    return active_kernels().cast.ieee[from][to];
}

void define_cast(PyObject* module) {
    define<kCast, cast>(module);
    define<kCastBytes, cast_bytes>(module);
}

}  // namespace gg
