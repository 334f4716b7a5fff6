// IQ1_S with a move for every 8 values, and a factor for every 16.
#pragma once

#include "formats/iq1_s.h"

namespace gg {
namespace {

struct IQ1_M {
    static constexpr BlockFormat kFormat = [] {
        BlockFormat f = {256, 16};
        Codebook& book = f.codebook = {kIQ1_SEntries, 8, 0.125F};
        book.low = f.add_for_groups(2, 8);
        book.high = f.add_for_groups(2, 4);  // the top bit is the move
        book.factors = {f.add_for_groups(1, 4).first, 3, 3};
        book.factors.gap = 4;
        f.set_table(IQ1_S::kFormat.table);
        return f;
    }();
};

}  // namespace
}  // namespace gg
