// Four bits for each value, and a scale for every 32.
#pragma once

#include "formats/block_format.h"

namespace gg {
namespace {

struct Q4_0 {
    static constexpr BlockFormat kFormat = [] {
        BlockFormat f = {32, 32};
        f.scale = f.add_fp16();
        f.codes.low = f.add_codes(4, 16);
        f.codes.zero = 8;
        f.tries = {4};
        f.tries_with_importance = {16};
        return f;
    }();
};

}  // namespace
}  // namespace gg
