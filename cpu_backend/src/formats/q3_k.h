// Three bits for each value, and a factor of six bits for every 16.
#pragma once

#include "formats/block_format.h"

namespace gg {
namespace {

struct Q3_K {
    static constexpr BlockFormat kFormat = [] {
        BlockFormat f = {256, 16};
        f.codes.high = f.add_codes(1, 32);
        f.codes.low = f.add_codes(2, 32);
        f.codes.zero = 4;
        const BitField low = f.add(f.groups(), 4, 8);
        f.set_factors({low, f.add(f.groups(), 2, 4), 32});
        f.scale = f.add_fp16();
        f.tries = {5, 2};
        f.tries_with_importance = {12, 3};
        return f;
    }();
};

}  // namespace
}  // namespace gg
