// Eight magnitudes from 512 entries, seven of their signs, and a factor for every 16.
#pragma once

#include "formats/iq2_xxs.h"

namespace gg {
namespace {

struct IQ2_XS {
    static constexpr BlockFormat kFormat = [] {
        BlockFormat f = {256, 16};
        f.scale = f.add_fp16();
        Codebook& book = f.codebook = {kIQ2_XSEntries, 8, 0.125F};
        const unsigned first = f.add_for_groups(2, 16).first;
        book.low = {first, 9, 32, 16};
        book.signs = {first + 9, 7, 32, 16};
        book.factors = f.add_for_groups(1, 4);
        f.set_table(IQ2_XXS::kFormat.table);
        return f;
    }();
};

}  // namespace
}  // namespace gg
