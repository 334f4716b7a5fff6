// A float of four bits for each value, and an unsigned e4m3 scale for every 16.
#pragma once

#include "formats/mxfp4.h"

namespace gg {
namespace {

struct NVFP4 {
    static constexpr BlockFormat kFormat = [] {
        BlockFormat f = {64, 16};
        f.scale = f.add(f.groups(), 8, f.groups());
        f.codes.low = f.add_codes(4, 8);
        f.set_table(MXFP4::kFormat.table);
        f.stresses_large_values = false;
        f.tries = {9};
        f.tries_with_importance = {9};
        return f;
    }();
};

}  // namespace
}  // namespace gg
