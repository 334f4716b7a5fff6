// Two bits for each value, and two factors of four bits for every 16.
#pragma once

#include "formats/block_format.h"

namespace gg {
namespace {

struct Q2_K {
    static constexpr BlockFormat kFormat = [] {
        BlockFormat f = {256, 16};
        f.set_factors({f.add(2 * f.groups(), 4, 16), {}});
        f.codes.low = f.add_codes(2, 32);
        f.scale = f.add_fp16();
        f.minimum = f.add_fp16();
        f.tries = {7, 2, 2};
        f.tries_with_importance = {17, 4, 3};
        return f;
    }();
};

}  // namespace
}  // namespace gg
