#include "ops/product/packed_matrix.h"

#include "runtime/cache.h"

namespace gg::ops {

PackedMethod method_of(const gg_packed& weight, int64_t expert) {
    const Kernels& kernels = active_kernels();
    if (weight.compute == GG_COMPUTE_INT8 && !weight.needs_float32(expert)) {
        return *kernels.packed_int8.method(weight.type);
    }
    PackedMethod method = *kernels.packed_float32.method(weight.type);
    if (weight.compute == GG_COMPUTE_BF16) {
        if (const PackedMethod* dots = kernels.packed_bf16.method(weight.type)) return *dots;
        method.prepare = kernels.packed_float32.prepare_as_bf16;
    }
    return method;
}

void PackedMatrix::multiply(const char* prepared, int64_t rows, int64_t strip, Range columns,
                            const Sums& sums, char* scratch) const {
    method.multiply({prepared, strip, packed->panel(first_panel + columns.first / kPanelRows),
                     packed->panel_bytes, sums.bias, sums.bias_type, sums.data, sums.stride, rows,
                     columns.count, packed->k(), scratch, favours_far_prefetch()});
}

}  // namespace gg::ops
