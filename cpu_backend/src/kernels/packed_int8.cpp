// One instruction set's products with a weight that is packed for "int8".
#include "kernels/packed/int8.h"

namespace gg::GG_ISA {
extern constexpr PackedInt8Kernels kPackedInt8Kernels = {block_method<Int8Method>};
}  // namespace gg::GG_ISA
