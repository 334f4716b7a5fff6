// One instruction set's products with a weight that is packed for "float32", and those for "bf16"
// where the CPU has no instructions for it.
#include "kernels/packed/float32.h"

namespace gg {
namespace {

const PackedMethod* method(gg_type type) {
    const PackedMethod* plain =
        find_method<Float32Method, PlainValues<GG_TYPE_F32, Float32>,
                    PlainValues<GG_TYPE_F16, Float16>, PlainValues<GG_TYPE_BF16, BFloat16>,
                    PlainValues<GG_TYPE_E4M3FN, Float8E4M3>, PlainValues<GG_TYPE_E5M2, Float8E5M2>>(
            type);
    return plain != nullptr ? plain : block_method<Float32BlockMethod>(type);
}

// A float32 with a bf16's value.
struct RoundedToBFloat16 : Float32 {
    static void store(char* p, F32 v, Whole whole) {
        store32(p, shl(BFloat16::round(v), 16), whole);
    }
};

}  // namespace

namespace GG_ISA {
extern constexpr PackedFloat32Kernels kPackedFloat32Kernels = {
    method, convert_strip<Float32Tiles, RoundedToBFloat16>};
}  // namespace GG_ISA
}  // namespace gg
