// One of -1, 0 and 1 for each value, five to a byte, and a scale for every 256.
#pragma once

#include "formats/block_format.h"

namespace gg {
namespace {

struct TQ1_0 {
    static constexpr BlockFormat kFormat = [] {
        BlockFormat f = {256, 256};
        f.trits[0] = f.add_trits(32, 5);
        f.trits[1] = f.add_trits(16, 5);
        f.trits[2] = f.add_trits(4, 4);
        f.codes.zero = 1;
        f.scale = f.add_fp16();
        f.stresses_large_values = false;
        f.tries = {4};
        f.tries_with_importance = {6};
        return f;
    }();
};

}  // namespace
}  // namespace gg
