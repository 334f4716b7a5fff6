// gg.cpu.cast
#include <atomic>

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

}  // namespace

MapKernel conversion_kernel(gg_type from, gg_type to) {
    return active_kernels().cast.ieee[from][to];
}

void define_cast(PyObject* module) { define<kCast, cast>(module); }

}  // namespace gg
