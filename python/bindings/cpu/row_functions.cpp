// gg.cpu's softmax and norms.
#include <algorithm>
#include <cmath>

#include "cpu/dense_vector.h"
#include "cpu/functions.h"
#include "dispatch/dispatch.h"
#include "engine.h"
#include "row_array.h"
#include "runtime/scratch.h"

namespace gg {
namespace {

Operand take_rows(const Call& call) {
    Operand x = input(call, "x", call[0], computable());
    if (x.ndim == 0) {
        fail(PyExc_ValueError, "%s: x has no axis; pass an array of at least one", call.function);
    }
    return x;
}

float finite_option(const Call& call, const char* name, PyObject* value, float otherwise) {
    if (value == nullptr) return otherwise;
    float option = 0;
    std::memcpy(&option, Number(call, name, value, GG_TYPE_F32).data, sizeof option);
    if (!std::isfinite(option)) {
        fail(PyExc_ValueError, "%s: %s is %R; expected a number that is finite as a float32",
             call.function, name, value);
    }
    return option;
}

// Calls kernel(rows, index of the first) on all rows, in groups that cross no multiple of `period`.
// Rows that aren't dense are worked on in the result, or else in a buffer.
void map_whole_rows(const View& x, const View& z, double nanoseconds_each, int64_t period,
                    Callback<const Rows&, int64_t> kernel) {
    if (z.count == 0) return;
    const RowArray from(x, x.ndim - 1);
    const RowArray to(z, z.ndim - 1);
    const Schedule plan = schedule(nanoseconds_each * static_cast<double>(z.count));
    const int64_t row_bytes = to.row_bytes();
    const int64_t batch = std::max<int64_t>(1, 65536 / row_bytes);
    const int workers = static_cast<int>(std::min<int64_t>(plan.threads, to.rows().count()));
    const ScratchMemory buffers(to.has_dense_rows() ? 0 : workers * batch * row_bytes);
    if (buffers.failed()) throw std::bad_alloc();

    execute(plan, to.rows().count(), [&](int64_t begin, int64_t end, int worker) {
        for (int64_t row = begin, count = 0; row < end; row += count) {
            count = std::min({end - row, from.rows().run_from(row), to.rows().run_from(row),
                              period - row % period});
            Rows job = {from.row(row),        nullptr, to.row(row),       to.width(), count,
                        from.rows().stride(), 0,       to.rows().stride()};
            if (!to.has_dense_rows()) {
                job.rows = count = std::min(count, batch);
                job.z = buffers.data() + worker * batch * row_bytes;
                job.z_stride = row_bytes;
            }
            if (!from.has_dense_rows()) {
                job.rows = count = job.z_stride == row_bytes ? std::min(count, batch) : 1;
                from.read({row, count}, from.whole_row(), job.z);
                job.x = job.z;
                job.x_stride = job.z_stride;
            }
            kernel(job, row);
            if (!to.has_dense_rows()) to.write({row, count}, to.whole_row(), job.z);
        }
    });
}

constexpr Signature kSoftmax = {"softmax",
                                {"x", "out", "scale", "causal"},
                                1,
                                1,
                                1,
                                R"(softmax($module, x, /, *, out=None, scale=1.0, causal=False)
--

The softmax of scale * x over the last axis, within 2e-6 in float32.

With `causal`, row i of a (..., q, k) array sees the first k - q + i + 1 columns. Entries of -inf
give 0, and a row of nothing else gives zeros.

>>> gg.cpu.softmax(np.zeros((2, 2), np.float32), causal=True).tolist()
[[1.0, 0.0], [0.5, 0.5]]
)"};

Ref softmax(const Call& call) {
    Operand x = take_rows(call);
    const float scale = finite_option(call, "scale", call[2], 1);
    const int causal = call[3] ? PyObject_IsTrue(call[3]) : 0;
    if (causal < 0) throw PythonError{};
    if (causal && x.ndim < 2) {
        fail(PyExc_ValueError,
             "softmax: x has shape %R, but causal needs (..., q, k); pass x[None]",
             x.dimensions().tuple().get());
    }
    Result result(call, call.optional(1), {x.type}, x.dimensions(), &x);
    result.protect(x, true);
    const int64_t queries = causal ? x.shape[x.ndim - 2] : INT64_MAX;
    const auto kernel = active_kernels().reduction.softmax[x.type];
    map_whole_rows(x, result, 0.4, queries, [&](const Rows& rows, int64_t first) {
        kernel({rows, scale, causal ? rows.n - queries + first % queries + 1 : rows.n});
    });
    return result.finish();
}

Ref normalize(const Call& call, PyObject* bias_value, PyObject* out, PyObject* eps_value,
              bool center) {
    Operand x = take_rows(call);
    const int64_t width = x.shape[x.ndim - 1];
    Operand weight = vector_argument(call, "weight", call.optional(1), width, "x's last axis");
    Operand bias = vector_argument(call, "bias", bias_value, width, "x's last axis");
    const float eps = finite_option(call, "eps", eps_value, 1e-5F);
    if (eps < 0) {
        fail(PyExc_ValueError, "%s: eps is %R; expected zero or more", call.function, eps_value);
    }
    Result result(call, out, {x.type}, x.dimensions(), &x);
    result.protect(x, true);

    gg_type type = weight.data ? weight.type : GG_TYPE_F32;
    if (bias.data) type = !weight.data || bias.type == type ? bias.type : GG_TYPE_F32;
    prepare_vector(weight, type, result);
    prepare_vector(bias, type, result);
    const auto kernel = active_kernels().reduction.norm[x.type][type];
    map_whole_rows(x, result, 0.2, INT64_MAX, [&](const Rows& rows, int64_t) {
        kernel({rows, weight.data, bias.data, eps, center});
    });
    return result.finish();
}

constexpr Signature kLayerNorm = {
    "layer_norm",
    {"x", "weight", "bias", "out", "eps"},
    1,
    1,
    3,
    R"(layer_norm($module, x, /, weight=None, bias=None, *, out=None, eps=1e-05)
--

(x - mean) / sqrt(variance + eps) * weight + bias, over the last axis.

Within 1e-5 * max(1, |y|) in float32, also where the mean dwarfs the spread.

>>> gg.cpu.layer_norm([1, 3], eps=0).tolist()
[-1.0, 1.0]
)"};

Ref layer_norm(const Call& call) {
    return normalize(call, call.optional(2), call.optional(3), call[4], true);
}

constexpr Signature kRmsNorm = {"rms_norm",
                                {"x", "weight", "out", "eps"},
                                1,
                                1,
                                2,
                                R"(rms_norm($module, x, /, weight=None, *, out=None, eps=1e-05)
--

x / sqrt(mean(x^2) + eps) * weight, over the last axis, with the accuracy of layer_norm.

>>> gg.cpu.rms_norm([2, -2], [1, 3], eps=0).tolist()
[1.0, -3.0]
)"};

Ref rms_norm(const Call& call) {
    return normalize(call, nullptr, call.optional(2), call[3], false);
}

}  // namespace

void define_row_functions(PyObject* module) {
    define<kSoftmax, softmax>(module);
    define<kLayerNorm, layer_norm>(module);
    define<kRmsNorm, rms_norm>(module);
}

}  // namespace gg
