// The codebooks of the IQ1, IQ2 and IQ3 formats, which every instruction set shares.
//
// An entry has a nibble for each value: the low ones of its four bytes, the lowest byte first, and
// then any high ones. A nibble is twice the rank of the value's level, which leaves bit 0 for its
// sign.
#pragma once

#include <cstdint>

namespace gg {

extern const uint32_t kIQ1_SEntries[2 * 2048];  // and then the same with every sign set
extern const uint32_t kIQ2_XXSEntries[256];
extern const uint32_t kIQ2_XSEntries[512];
extern const uint32_t kIQ2_SEntries[1024];
extern const uint32_t kIQ3_XXSEntries[256];
extern const uint32_t kIQ3_SEntries[512];

}  // namespace gg
