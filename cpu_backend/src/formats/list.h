// The list of block formats. Each has a header here, and a struct with its name in gg_type.
#pragma once

#include "formats/iq1_m.h"
#include "formats/iq1_s.h"
#include "formats/iq2_s.h"
#include "formats/iq2_xs.h"
#include "formats/iq2_xxs.h"
#include "formats/iq3_s.h"
#include "formats/iq3_xxs.h"
#include "formats/iq4_nl.h"
#include "formats/iq4_xs.h"
#include "formats/mxfp4.h"
#include "formats/nvfp4.h"
#include "formats/q1_0.h"
#include "formats/q2_0.h"
#include "formats/q2_k.h"
#include "formats/q3_k.h"
#include "formats/q4_0.h"
#include "formats/q4_1.h"
#include "formats/q4_k.h"
#include "formats/q5_0.h"
#include "formats/q5_1.h"
#include "formats/q5_k.h"
#include "formats/q6_k.h"
#include "formats/q8_0.h"
#include "formats/tq1_0.h"
#include "formats/tq2_0.h"

// clang-format off
#define GG_BLOCK_FORMATS(X) \
    X(Q4_0) X(Q4_1) X(Q5_0) X(Q5_1) X(Q8_0) \
    X(Q2_K) X(Q3_K) X(Q4_K) X(Q5_K) X(Q6_K) \
    X(IQ4_NL) X(IQ4_XS) X(MXFP4) X(NVFP4) \
    X(IQ1_S) X(IQ1_M) X(IQ2_XXS) X(IQ2_XS) X(IQ2_S) X(IQ3_XXS) X(IQ3_S) \
    X(TQ1_0) X(TQ2_0) X(Q1_0) X(Q2_0)
// clang-format on

namespace gg {
namespace {

// Calls visit(Q4_0{}), or the same for another block format. With no default, a type that is left
// out fails the build.
template <class Visit>
constexpr void with_block_format(gg_type type, Visit visit) {
    switch (type) {
#define GG_CASE(Name)    \
    case GG_TYPE_##Name: \
        return visit(Name());
        GG_BLOCK_FORMATS(GG_CASE)
#undef GG_CASE
        case GG_TYPE_F32:
        case GG_TYPE_F16:
        case GG_TYPE_BF16:
        case GG_TYPE_F64:
        case GG_TYPE_E4M3FN:
        case GG_TYPE_E5M2:
        case GG_TYPE_INVALID:
            return;
    }
}

// Calls visit(type, Q4_0{}) and so on, to fill a table.
template <class Visit>
constexpr void for_each_block_format(Visit visit) {
#define GG_VISIT(Name) visit(GG_TYPE_##Name, Name());
    GG_BLOCK_FORMATS(GG_VISIT)
#undef GG_VISIT
}

constexpr int kLargestBlockBytes = [] {
    int most = 0;
    for_each_block_format([&](gg_type, auto named) {
        if (named.kFormat.bytes > most) most = named.kFormat.bytes;
    });
    return most;
}();

}  // namespace
}  // namespace gg
