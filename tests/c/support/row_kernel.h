// The checks that softmax and the norms share.
#pragma once

#include <functional>

#include "kernels/table.h"
#include "support/float_modes.h"
#include "support/matrix.h"
#include "support/random.h"
#include "support/report.h"
#include "support/settings.h"

namespace gg::test {

struct RowKernel {
    std::function<gg_status(const void* src, void* dst)> function;  // dense
    std::function<void(const Rows&)> table;
};

// The C function on dense rows gives the result. The table's kernel must give the same bits on
// padded, unaligned rows. One of the two works in place.
inline Array run_row_kernel(const RowKernel& kernel, const Array& src, int64_t rows,
                            Random& random) {
    const int64_t cols = src.size() / rows;
    const bool function_in_place = random.below(2) == 0;
    const auto run = [&](bool dense, Edge edge) {
        const auto padding = [&] { return dense ? 0 : 1 + random.below(9); };
        const Matrix x(src, rows, edge, padding());
        const Matrix separate(all_nan(src.type(), src.size()), rows, edge, padding(),
                              dense ? 0 : random.below(64));
        const Matrix& z = dense == function_in_place ? x : separate;
        if (dense) {
            GG_EXPECT(kernel.function(x.data(), z.data()) == GG_OK);
        } else {
            kernel.table({x.data(), nullptr, z.data(), cols, rows, x.stride(), 0, z.stride()});
        }
        GG_EXPECT(&z == &x || same_bits(x.read(), src));
        return z.read();
    };
    Array result = run(true, Edge::kBack), again = run(false, kEdges[random.below(2)]);
    const auto check = [&] { GG_EXPECT(same_bits(result, again)); };
    check();
    if (random.below(quick_run ? 32 : 4) == 0) {
        in_each_float_mode([&] { again = run(true, Edge::kFront); }, check);
    }
    return result;
}

}  // namespace gg::test
