// Four magnitudes from 512 entries, their signs, and a factor for every 32.
#pragma once

#include "formats/block_format.h"
#include "formats/codebooks.h"

namespace gg {
namespace {

struct IQ3_S {
    static constexpr BlockFormat kFormat = [] {
        BlockFormat f = {256, 32};
        f.scale = f.add_fp16();
        Codebook& book = f.codebook = {kIQ3_SEntries, 4, 1};
        book.low = f.add_for_groups(8, 8);
        book.high = f.add_for_groups(8, 1);
        book.signs = f.add_for_groups(4, 8);
        book.factors = f.add_for_groups(1, 4);
        f.set_table({1, -1, 3, -3, 5, -5, 7, -7, 9, -9, 11, -11, 13, -13, 15, -15});
        return f;
    }();
};

}  // namespace
}  // namespace gg
