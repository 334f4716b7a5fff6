// One of 16 uneven levels for each value, and a scale for every 32.
#pragma once

#include "formats/block_format.h"

namespace gg {
namespace {

struct IQ4_NL {
    static constexpr BlockFormat kFormat = [] {
        BlockFormat f = {32, 32};
        f.scale = f.add_fp16();
        f.codes.low = f.add_codes(4, 16);
        f.set_table({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113});
        f.tries = {8};
        f.tries_with_importance = {12};
        return f;
    }();
};

}  // namespace
}  // namespace gg
