// Q4_K with a fifth bit for each value.
#pragma once

#include "formats/q4_k.h"

namespace gg {
namespace {

struct Q5_K {
    static constexpr BlockFormat kFormat = [] {
        BlockFormat f = head_of_q4_k();
        f.codes.high = f.add_codes(1, 32);
        f.codes.low = f.add_codes(4, 32);
        f.tries = {10, 3, 2};
        f.tries_with_importance = {24, 4, 3};
        return f;
    }();
};

}  // namespace
}  // namespace gg
