#include "ops/product/stored_weight.h"

#include "kernels/arithmetic/table.h"

namespace gg::ops {

void add_sums(const Sums& total, const Sums& more, int64_t rows, int64_t columns) {
    active_kernels().arithmetic.with_array[kAdd][GG_TYPE_F32]({total.data, more.data, total.data,
                                                               columns, rows, total.stride,
                                                               more.stride, total.stride});
}

void StoredWeight::multiply_in_slices(int64_t m, Range rows, int64_t depth, const Sums& total,
                                      char* scratch, char* buffers,
                                      Callback<Linear&, Range, char*> supply_x) const {
    const Sums later = {buffers + 2 * kBufferBytes, bytes_of(GG_TYPE_F32, rows.count)};
    const Linear whole = job();
    for (int64_t first = 0; first == 0 || first < whole.k; first += depth) {
        const Range values = {first, std::min(depth, whole.k - first)};
        Linear slice = whole;
        slice.m = m;
        choose(slice, rows, values);
        aim(slice, first == 0 ? total : later);
        supply_x(slice, values, buffers);
        if (needs_buffer()) gather(slice, rows, values, buffers + kBufferBytes);
        multiply(slice, scratch);
        if (first > 0) add_sums(total, later, m, rows.count);
    }
}

}  // namespace gg::ops
