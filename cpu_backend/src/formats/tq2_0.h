// One of -1, 0 and 1 in two bits for each value, and a scale for every 256. The spare code is 2.
#pragma once

#include "formats/block_format.h"

namespace gg {
namespace {

struct TQ2_0 {
    static constexpr BlockFormat kFormat = [] {
        BlockFormat f = {256, 256};
        f.codes.low = f.add_codes(2, 32);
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
