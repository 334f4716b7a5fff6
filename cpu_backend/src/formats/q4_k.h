// Four bits for each value, and two factors of six bits for every 32.
#pragma once

#include "formats/block_format.h"

namespace gg {
namespace {

// The 16 bytes that come before its codes.
constexpr BlockFormat head_of_q4_k() {
    BlockFormat f = {256, 32};
    f.scale = f.add_fp16();
    f.minimum = f.add_fp16();
    f.factors.low = f.add(2 * f.groups(), 6, 0);
    // Of each kind, the first four factors are whole, and carry the top two bits of the last four.
    const unsigned first = f.factors.low.offset;
    for (unsigned kind = 0, four = 0; kind < 2; kind++, four += 2) {
        f.four_factors[four][0] = {first + 4 * kind, 0, 6, 0};
        f.four_factors[four + 1][0] = {first + 8, 4 * kind, 4, 0};
        f.four_factors[four + 1][1] = {first + 4 * kind, 6, 2, 4};
    }
    return f;
}

struct Q4_K {
    static constexpr BlockFormat kFormat = [] {
        BlockFormat f = head_of_q4_k();
        f.codes.low = f.add_codes(4, 32);
        f.tries = {10, 3, 2};
        f.tries_with_importance = {24, 4, 3};
        return f;
    }();
};

}  // namespace
}  // namespace gg
