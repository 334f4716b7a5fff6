// IQ4_NL's levels, with a factor of six bits for every 32.
#pragma once

#include "formats/iq4_nl.h"

namespace gg {
namespace {

struct IQ4_XS {
    static constexpr BlockFormat kFormat = [] {
        BlockFormat f = {256, 32};
        f.scale = f.add_fp16();
        const BitField high = f.add(f.groups(), 2, 1);
        f.set_factors({f.add(f.groups(), 4, 1), high, 32});
        f.codes.low = f.add_codes(4, 16);
        f.set_table(IQ4_NL::kFormat.table);
        f.tries = {8, 2};
        f.tries_with_importance = {10, 2};
        return f;
    }();
};

}  // namespace
}  // namespace gg
