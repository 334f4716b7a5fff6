// Eight values of -1, 0 or 1 from 2,048 entries. Each 32 have a factor, and move by an eighth.
#pragma once

#include "formats/block_format.h"
#include "formats/codebooks.h"

namespace gg {
namespace {

struct IQ1_S {
    static constexpr BlockFormat kFormat = [] {
        BlockFormat f = {256, 32};
        f.scale = f.add_fp16();
        Codebook& book = f.codebook = {kIQ1_SEntries, 8, 0.125F};
        book.low = f.add_for_groups(4, 8);
        const unsigned rest = f.add_for_groups(1, 16).first;
        book.high = {rest, 3, 16, 3};
        book.factors = {rest + 12, 3, 16};
        book.signs = {rest + 15, 1, 16};
        f.set_table({-7, -9, 1, -1, 9, 7});
        return f;
    }();
};

}  // namespace
}  // namespace gg
