// One instruction set's products with a weight that is packed for "bf16", if it has a dot product
// of bf16.
#include "kernels/packed/bf16.h"

namespace gg {
namespace {

template <template <class> class Method>
const PackedMethod* method([[maybe_unused]] gg_type type) {
    if constexpr (kHasBf16Dot) {
        return find_method<Method, Pairs<GG_TYPE_BF16, BFloat16>, Pairs<GG_TYPE_E4M3FN, Float8E4M3>,
                           Pairs<GG_TYPE_E5M2, Float8E5M2>>(type);
    }
    return nullptr;
}

}  // namespace

namespace GG_ISA {
extern constexpr PackedBf16Kernels kPackedBf16Kernels = {method<BFloat16Method>};
}  // namespace GG_ISA
}  // namespace gg
