// One instruction set's activations.
#include "kernels/elementwise/gelu_table.h"
#include "kernels/elementwise/table.h"
#include "kernels/loop.h"
#include "math/activations.h"

namespace gg {
namespace {

template <class Format, F32 (*kFunction)(F32)>
GG_KERNEL void activate(const Rows& job) {
    map_unary<Format, Format>(job, [](F32 x) { return kFunction(x); });
}

GG_KERNEL void gelu_table(const Rows& job) {
    const float* table = gelu_results();
    map_unary<Float32, Float32>(job, [=](F32 x) { return gelu_by_table(x, table); });
}

F32 relu(F32 x) { return at_least(zero(), x); }

int64_t count_lanes() { return lanes(); }

constexpr ElementwiseKernels make_table() {
    ElementwiseKernels table = {count_lanes, {}};
    for_each_compute_type([&](gg_type type, auto format) {
#define GG_ENTRY(name, enumerator, doc) \
    table.activation[enumerator][type] = activate<decltype(format), name>;
        GG_ACTIVATIONS(GG_ENTRY)
    });
    table.activation[kGeluTable][GG_TYPE_F32] = gelu_table;
    table.activation[kRelu][GG_TYPE_F32] = activate<Float32, relu>;
    return table;
}

}  // namespace

namespace GG_ISA {
extern constexpr ElementwiseKernels kElementwiseKernels = make_table();
}  // namespace GG_ISA
}  // namespace gg
