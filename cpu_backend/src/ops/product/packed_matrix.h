// One (n, k) matrix of a packed weight, and the kernels that multiply it now.
#pragma once

#include "kernels/packed/table.h"
#include "ops/product/epilogue.h"
#include "ops/product/packed_plan.h"

namespace gg::ops {

// On the instruction set in use now.
PackedMethod method_of(const gg_packed& weight, int64_t expert);

struct PackedMatrix {
    PackedMatrix() = default;
    // The weight must outlive this.
    PackedMatrix(const gg_packed& weight, int64_t expert)
        : packed(&weight),
          first_panel(expert * weight.panels_each()),
          method(method_of(weight, expert)) {}

    int64_t prepared_row_bytes() const {
        return divide_up(packed->k(), kPlainBlock) * method.prepared_bytes;
    }
    // The best height for the strips of this many rows of x.
    int64_t strip_rows(int64_t rows) const { return even_share(rows, method.most_strip_rows); }

    // Rough nanoseconds on one core, to read it and for each row of x.
    double fetching() const {
        return static_cast<double>(packed->panels_each() * packed->panel_bytes) / 30;
    }
    double each_row() const {
        return 0.003 * static_cast<double>(prepared_row_bytes() * packed->n());
    }

    // Prepared rows times its rows `columns`, which begin at a panel. It needs a KernelScope, and
    // `scratch` has packed_scratch_bytes(rows).
    void multiply(const char* prepared, int64_t rows, int64_t strip, Range columns,
                  const Sums& sums, char* scratch) const;

    const gg_packed* packed;
    int64_t first_panel;
    PackedMethod method;
};

}  // namespace gg::ops
