#include <cstdlib>

#include "api/call.h"
#include "ops/product.h"

using namespace gg;

gg_status gg_cpu_pack(const void* weight, gg_type type, gg_weight_layout layout, int64_t row_bytes,
                      int64_t n, int64_t k, gg_compute compute, gg_packed** packed) {
    const bool transposed = layout == GG_WEIGHT_KN;
    if (!is_in(type, kWeights) || (transposed && is_block_type(type))) return GG_ERROR_TYPE;
    if (packed == nullptr || n < 0 || k < 0 || (!transposed && layout != GG_WEIGHT_NK) ||
        static_cast<unsigned>(compute) > GG_COMPUTE_INT8) {
        return GG_ERROR_ARGUMENT;
    }
    // A view's count of bytes would overflow.
    if (k > INT64_MAX / 4 / std::max<int64_t>(n, 1)) return GG_ERROR_MEMORY;
    const LocalView view = transposed
                               ? LocalView(weight, type, {n, k}, {bytes_of(type, 1), row_bytes})
                               : LocalView(weight, type, {n, k}, {row_bytes});
    if (view.malformed()) return GG_ERROR_ARGUMENT;
    return call<ops::pack>(view, false, compute, *packed);
}

void gg_cpu_packed_free(gg_packed* packed) { delete packed; }

int64_t gg_cpu_packed_bytes(const gg_packed* packed) { return packed ? packed->bytes : 0; }

gg_status gg_cpu_linear_packed(const void* x, gg_type x_type, int64_t x_row_bytes,
                               const gg_packed* weight, const void* bias, gg_type bias_type,
                               float* y, int64_t y_row_bytes, int64_t m) {
    if (weight == nullptr) return GG_ERROR_ARGUMENT;
    const int64_t n = weight->n(), k = weight->k();
    if (m > 1 && std::abs(y_row_bytes) < bytes_of(GG_TYPE_F32, n)) return GG_ERROR_ARGUMENT;
    const LocalView left(x, x_type, {m, k}, {x_row_bytes});
    const LocalView biases(bias, bias_type, {n});
    const LocalView result(y, GG_TYPE_F32, {m, n}, {y_row_bytes});
    Given output(result, {&left});
    const ops::Product product = {{&ops::kLeftOut, weight, &if_given(biases)}, &output};
    return call<ops::linear>(left, &product, 1);
}
