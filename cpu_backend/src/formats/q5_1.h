// Five bits for each value, and a scale and a minimum for every 32.
#pragma once

#include "formats/block_format.h"

namespace gg {
namespace {

struct Q5_1 {
    static constexpr BlockFormat kFormat = [] {
        BlockFormat f = {32, 32};
        f.scale = f.add_fp16();
        f.minimum = f.add_fp16();
        f.codes.high = f.add_codes(1, 1);
        f.codes.low = f.add_codes(4, 16);
        f.tries = {10};
        f.tries_with_importance = {24};
        return f;
    }();
};

}  // namespace
}  // namespace gg
