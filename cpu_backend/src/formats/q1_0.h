// A sign for each value, and a scale for every 128.
#pragma once

#include "formats/block_format.h"

namespace gg {
namespace {

struct Q1_0 {
    static constexpr BlockFormat kFormat = [] {
        BlockFormat f = {128, 128};
        f.scale = f.add_fp16();
        f.codes.low = f.add_codes(1, 1);
        f.set_table({-1, 1});
        f.stresses_large_values = false;
        f.tries = {1};
        f.tries_with_importance = {1};
        return f;
    }();
};

}  // namespace
}  // namespace gg
