#include <cstdlib>

#include "api/call.h"
#include "ops/product.h"

using namespace gg;

namespace {

gg_status check_layout(gg_type type, gg_weight_layout layout) {
    const bool transposed = layout == GG_WEIGHT_KN;
    if (!is_in(type, kWeights) || (transposed && is_block_type(type))) return GG_ERROR_TYPE;
    return transposed || layout == GG_WEIGHT_NK ? GG_OK : GG_ERROR_ARGUMENT;
}

// As (experts, n, k), however it is stored.
LocalView stack_of(const void* weight, gg_type type, gg_weight_layout layout, int64_t expert_bytes,
                   int64_t row_bytes, LocalView::Numbers lengths) {
    if (layout == GG_WEIGHT_NK) return LocalView(weight, type, lengths, {expert_bytes, row_bytes});
    return LocalView(weight, type, lengths, {expert_bytes, bytes_of(type, 1), row_bytes});
}

gg_status pack(const void* weight, gg_type type, gg_weight_layout layout, int64_t expert_bytes,
               int64_t row_bytes, int64_t experts, int64_t n, int64_t k, gg_compute compute,
               gg_packed** packed, bool is_stack) {
    if (const gg_status status = check_layout(type, layout); status != GG_OK) return status;
    if (packed == nullptr || experts < 0 || n < 0 || k < 0 ||
        static_cast<unsigned>(compute) > GG_COMPUTE_INT8) {
        return GG_ERROR_ARGUMENT;
    }
    // A view's count of bytes would overflow.
    if (k > INT64_MAX / 4 / std::max<int64_t>(n, 1) / std::max<int64_t>(experts, 1)) {
        return GG_ERROR_MEMORY;
    }
    const LocalView stack =
        stack_of(weight, type, layout, expert_bytes, row_bytes, {experts, n, k});
    if (stack.malformed()) return GG_ERROR_ARGUMENT;
    const View& whole = stack;
    return call<ops::pack>(is_stack ? whole : whole.at(0), false, compute, *packed);
}

}  // namespace

gg_status gg_cpu_pack(const void* weight, gg_type type, gg_weight_layout layout, int64_t row_bytes,
                      int64_t n, int64_t k, gg_compute compute, gg_packed** packed) {
    return pack(weight, type, layout, 0, row_bytes, 1, n, k, compute, packed, false);
}

gg_status gg_cpu_pack_experts(const void* weight, gg_type type, gg_weight_layout layout,
                              int64_t expert_bytes, int64_t row_bytes, int64_t experts, int64_t n,
                              int64_t k, gg_compute compute, gg_packed** packed) {
    return pack(weight, type, layout, expert_bytes, row_bytes, experts, n, k, compute, packed,
                true);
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

gg_status gg_cpu_expert_linear(const gg_expert_linear_args* args) {
    if (args == nullptr || args->size != sizeof *args) return GG_ERROR_ARGUMENT;
    const gg_expert_linear_args& a = *args;
    const LocalView x(a.x, a.x_type, {a.tokens, a.top, a.k}, {a.x_strides[0], a.x_strides[1]});
    const LocalView ids(a.ids, Integers::kSigned, sizeof *a.ids, {a.tokens, a.top});
    const LocalView bias(a.bias, a.bias_type, {a.experts, a.n});
    const LocalView y(a.y, GG_TYPE_F32, {a.tokens, a.top, a.n}, {a.y_strides[0], a.y_strides[1]});
    for (int axis = 0; axis < 2 && y.count > 0; axis++) {
        if (y.shape[axis] > 1 && std::abs(y.strides[axis]) < 4 * a.n) return GG_ERROR_ARGUMENT;
    }
    if (a.packed != nullptr) {
        const int64_t shape[] = {a.experts, a.n, a.k};
        if (a.weight != nullptr || a.packed->dimensions() != Shape{3, shape})
            return GG_ERROR_ARGUMENT;
        return call<ops::expert_linear>(x, ops::Affine{&ops::kLeftOut, a.packed, &if_given(bias)},
                                        ids, Given(y, {&x, &ids}));
    }
    if (const gg_status status = check_layout(a.weight_type, a.layout); status != GG_OK)
        return status;
    const LocalView weight = stack_of(a.weight, a.weight_type, a.layout, a.weight_strides[0],
                                      a.weight_strides[1], {a.experts, a.n, a.k});
    return call<ops::expert_linear>(x, ops::Affine{&weight, nullptr, &if_given(bias)}, ids,
                                    Given(y, {&x, &ids, &weight}));
}
