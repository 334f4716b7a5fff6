// Runs contiguous kernels over arrays of any shape, strides and byte order.
#pragma once

#include "engine.h"
#include "kernels/table.h"

namespace gg {

using Kernel = Callback<const Rows&>;

struct Mapping {
    const View* x;  // or null
    const View* y;  // or null; x and y broadcast to z
    const View& z;
    double nanoseconds_each = 0;  // for arithmetic, beyond moving the bytes
};

// The second kernel serves where y is one element for each row.
void map_elements(const Mapping& mapping, Kernel kernel, Kernel with_number);

inline void map_elements(const Mapping& mapping, Kernel kernel) {
    map_elements(mapping, kernel, kernel);
}

// Shows all of x to `visit`: in C order on one thread, or else in whatever way is fastest.
void visit_elements(const View& x, bool in_c_order, Kernel visit);

}  // namespace gg
