#include "ops/layers.h"

#include <cstdlib>

#include "api/call.h"
#include "ops/product.h"

using namespace gg;

namespace {

gg_status normalize(const void* src, const void* weight, const void* bias, gg_type weight_type,
                    void* dst, gg_type type, float eps, bool center, int64_t rows, int64_t cols) {
    const LocalView x(src, type, {rows, cols});
    const LocalView weights(weight, weight_type, {cols});
    const LocalView biases(bias, weight_type, {cols});
    const LocalView z(dst, type, {rows, cols});
    return call<ops::normalize>(x, if_given(weights), if_given(biases),
                                z.count > 0 ? widened(eps) : 0, center, Given(z, {&x}));
}

}  // namespace

gg_status gg_cpu_linear(const float* x, const void* weight, gg_type weight_type,
                        gg_weight_layout layout, const void* bias, gg_type bias_type, float* y,
                        int64_t m, int64_t n, int64_t k) {
    if (m <= 0 || n <= 0 || k <= 0) m = n = k = 0;
    const LocalView row(weight, weight_type, {layout == GG_WEIGHT_KN ? n : k});
    const gg_linear_args args = {sizeof args, x,           weight,      bias,      y,
                                 4 * k,       row.bytes(), 4 * n,       m,         n,
                                 k,           GG_TYPE_F32, weight_type, bias_type, layout};
    return gg_cpu_linear_strided(&args);
}

gg_status gg_cpu_linear_strided(const gg_linear_args* args) {
    if (args == nullptr || args->size != sizeof *args) return GG_ERROR_ARGUMENT;
    gg_linear_args a = *args;
    const bool transposed = a.layout == GG_WEIGHT_KN;
    if (!transposed && a.layout != GG_WEIGHT_NK) return GG_ERROR_ARGUMENT;
    if (transposed && !is_float_type(a.weight_type)) return GG_ERROR_TYPE;
    if (a.m <= 0 || a.n <= 0 || a.k <= 0) a.m = a.n = a.k = 0;
    if (a.m > 1 && std::abs(a.y_row_bytes) < 4 * a.n) return GG_ERROR_ARGUMENT;
    const LocalView x(a.x, a.x_type, {a.m, a.k}, {a.x_row_bytes});
    const LocalView weight =
        transposed ? LocalView(a.weight, a.weight_type, {a.n, a.k},
                               {gg_type_block_bytes(a.weight_type), a.weight_row_bytes})
                   : LocalView(a.weight, a.weight_type, {a.n, a.k}, {a.weight_row_bytes});
    const LocalView bias(a.bias, a.bias_type, {a.n});
    const LocalView y(a.y, GG_TYPE_F32, {a.m, a.n}, {a.y_row_bytes});
    Given output(y, {&x, &weight});
    const ops::Product product = {{&weight, nullptr, &if_given(bias)}, &output};
    return call<ops::linear>(x, &product, 1);
}

gg_status gg_cpu_softmax(const void* src, void* dst, gg_type type, float scale, int causal,
                         int64_t rows, int64_t cols) {
    const LocalView x(src, type, {rows, cols});
    const LocalView z(dst, type, {rows, cols});
    return call<ops::softmax>(x, z.count > 0 ? widened(scale) : 0, causal != 0, Given(z, {&x}));
}

gg_status gg_cpu_layer_norm(const void* src, const void* weight, const void* bias,
                            gg_type weight_type, void* dst, gg_type type, float eps, int64_t rows,
                            int64_t cols) {
    return normalize(src, weight, bias, weight_type, dst, type, eps, true, rows, cols);
}

gg_status gg_cpu_rms_norm(const void* src, const void* weight, gg_type weight_type, void* dst,
                          gg_type type, float eps, int64_t rows, int64_t cols) {
    return normalize(src, weight, nullptr, weight_type, dst, type, eps, false, rows, cols);
}
