// A signed byte for each value, and a scale for every 32.
#pragma once

#include "formats/block_format.h"

namespace gg {
namespace {

struct Q8_0 {
    static constexpr BlockFormat kFormat = [] {
        BlockFormat f = {32, 32};
        f.scale = f.add_fp16();
        f.codes.low = f.add_codes(8, 32);
        f.stresses_large_values = false;  // its search never clips
        f.tries = {3};
        f.tries_with_importance = {2};
        return f;
    }();
};

}  // namespace
}  // namespace gg
