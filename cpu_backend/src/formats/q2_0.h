// One of -1, 0, 1 and 2 for each value, and a scale for every 64.
#pragma once

#include "formats/block_format.h"

namespace gg {
namespace {

struct Q2_0 {
    static constexpr BlockFormat kFormat = [] {
        BlockFormat f = {64, 64};
        f.scale = f.add_fp16();
        f.codes.low = f.add_codes(2, 1);
        f.codes.zero = 1;
        f.stresses_large_values = false;
        f.tries = {5};
        f.tries_with_importance = {11};
        return f;
    }();
};

}  // namespace
}  // namespace gg
