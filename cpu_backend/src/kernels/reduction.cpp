// One instruction set's table of the kernels that sum along an axis.
#include "kernels/linear/dots.h"
#include "kernels/linear/sweeps.h"
#include "kernels/linear/tiles.h"
#include "kernels/norm.h"
#include "kernels/softmax.h"

namespace gg {
namespace {

template <class Weight>
void linear(const Linear& job) {
    if (needs_scratch(job) && job.k > 0) {
        linear_by_tiles<Weight>(job);
    } else if (job.transposed) {
        linear_by_sweeps<Weight>(job);
    } else {
        linear_by_dots<Weight>(job);
    }
}

template <class... Formats>
constexpr ReductionKernels table_of() {
    return {
        {linear<Formats>...},
        {softmax<Formats>...},
        {{norm<Float32, Formats>...}, {norm<Float16, Formats>...}, {norm<BFloat16, Formats>...}},
    };
}

}  // namespace

namespace GG_ISA {
extern constexpr ReductionKernels kReductionKernels = table_of<Float32, Float16, BFloat16>();
}  // namespace GG_ISA
}  // namespace gg
