// Six bits for each value, and a signed byte as a factor for every 16.
#pragma once

#include "formats/block_format.h"

namespace gg {
namespace {

struct Q6_K {
    static constexpr BlockFormat kFormat = [] {
        BlockFormat f = {256, 16};
        f.codes.low = f.add_codes(4, 64);
        f.codes.high = f.add_codes(2, 32);
        f.codes.zero = 32;
        f.set_factors({f.add(f.groups(), 8, 16), {}});
        f.scale = f.add_fp16();
        f.tries = {12, 2};
        f.tries_with_importance = {16, 2};
        return f;
    }();
};

}  // namespace
}  // namespace gg
