// Eight magnitudes from 256 entries, seven of their signs, and a factor for every 32.
#pragma once

#include "formats/block_format.h"
#include "formats/codebooks.h"

namespace gg {
namespace {

struct IQ2_XXS {
    static constexpr BlockFormat kFormat = [] {
        BlockFormat f = {256, 32};
        f.scale = f.add_fp16();
        Codebook& book = f.codebook = {kIQ2_XXSEntries, 8, 0.125F};
        const unsigned first = f.add_for_groups(1, 64).first;
        book.low = {first, 8, 64, 8};
        book.signs = {first + 32, 7, 64, 7};
        book.factors = {first + 60, 4, 64};
        f.set_table({8, -8, 25, -25, 43, -43});
        return f;
    }();
};

}  // namespace
}  // namespace gg
