// Four magnitudes from 256 entries, seven signs in eight, and a factor for every 32.
#pragma once

#include "formats/block_format.h"
#include "formats/codebooks.h"

namespace gg {
namespace {

struct IQ3_XXS {
    static constexpr BlockFormat kFormat = [] {
        BlockFormat f = {256, 32};
        f.scale = f.add_fp16();
        Codebook& book = f.codebook = {kIQ3_XXSEntries, 4, 0.25F};
        book.low = f.add_for_groups(8, 8);
        const unsigned rest = f.add_for_groups(1, 32).first;
        book.signs = {rest, 7, 32, 7};
        book.factors = {rest + 28, 4, 32};
        f.set_table({4, -4, 12, -12, 20, -20, 28, -28, 36, -36, 44, -44, 52, -52, 62, -62});
        return f;
    }();
};

}  // namespace
}  // namespace gg
