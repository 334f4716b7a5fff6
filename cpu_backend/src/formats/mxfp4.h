// A float of four bits for each value, and a power of two for every 32.
#pragma once

#include "formats/block_format.h"

namespace gg {
namespace {

struct MXFP4 {
    static constexpr BlockFormat kFormat = [] {
        BlockFormat f = {32, 32};
        f.scale = f.add(1, 8, 1);
        f.codes.low = f.add_codes(4, 16);
        // Doubled to make them whole, which halves the scale.
        f.set_table({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12});
        f.stresses_large_values = false;  // so that no block is worse than ggml's
        f.tries = {2};
        f.tries_with_importance = {2};
        return f;
    }();
};

}  // namespace
}  // namespace gg
