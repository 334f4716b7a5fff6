// Eight magnitudes from 1,024 entries, their signs, and a factor for every 16.
#pragma once

#include "formats/iq2_xxs.h"

namespace gg {
namespace {

struct IQ2_S {
    static constexpr BlockFormat kFormat = [] {
        BlockFormat f = {256, 16};
        f.scale = f.add_fp16();
        Codebook& book = f.codebook = {kIQ2_SEntries, 8, 0.125F};
        book.low = f.add_for_groups(2, 8);
        book.signs = f.add_for_groups(2, 8);
        book.high = f.add_for_groups(2, 2);
        book.factors = f.add_for_groups(1, 4);
        f.set_table(IQ2_XXS::kFormat.table);
        return f;
    }();
};

}  // namespace
}  // namespace gg
