// Products on a dot product of pairs of bf16.
#pragma once

#include "kernels/packed/floats.h"

namespace gg {
namespace {

struct BFloat16Arithmetic {
    static constexpr int kValuesInWord = 2;

    template <class Sums>
    static Sums multiply_add(Sums sums, U32 w, U32 x) {
        return dot_bf16(sums, w, x);
    }
};

using BFloat16Tiles = FloatTiles<BFloat16Arithmetic>;

// A weight of bf16, or of a type whose values are all bf16's too.
template <gg_type kName, class Format>
struct Pairs {
    static constexpr gg_type kType = kName;
    static constexpr int64_t kBytes = kPlainBlock * Format::kSize * kPanelRows;

    static U32 pair(Fields b, int64_t i) {
        if constexpr (kName == GG_TYPE_BF16) return b.word(4 * i);
        const auto value = [&](int64_t j) { return bits(Format::load(b.at(j, 1), Whole{})); };
        return bit_or(shr(value(2 * i), 16), value(2 * i + 1));
    }
};

template <class Weight>
struct BFloat16Method {
    static constexpr int kRowVectors = 2;

    GG_KERNEL static void expand(const Columns<BFloat16Tiles::kVectors>& columns, int64_t offset,
                                 int64_t steps, char* expanded) {
        for (int v = 0; v < BFloat16Tiles::kVectors; v++) {
            const Fields first = columns.fields(v, offset);
            for (int64_t word = 0; word < steps * kStepWords; word++) {
                store32(expanded + expanded_offset(v, word), Weight::pair(first, word), Whole{});
            }
        }
    }

    GG_KERNEL static void multiply_row(const PackedProduct& job) {
        const auto add_block = [](const auto& columns, int64_t at, const Words* x, F32* sums) {
            const int64_t ahead = columns.ahead_of(at);
#pragma GCC unroll 1
            for (int64_t i = 0; i < kStepWords; i++) {
                columns.prefetch_line(ahead + i * (Weight::kBytes / kStepWords));
                unrolled<kRowVectors>([&](int v) {
                    const U32 pair = Weight::pair(columns.fields(v, at), i);
                    sums[v] = dot_bf16(sums[v], pair, x->splat_word(i));
                });
            }
        };
        multiply_float_rows<BFloat16Tiles, kRowVectors, 1, Weight::kBytes>(job, add_block);
    }

    static void multiply(const PackedProduct& job) {
        if (job.m == 1) return multiply_row(job);
        if constexpr (Weight::kType == GG_TYPE_BF16) {
            static_assert(!kHasBf16Dot || lanes() == kPanelRows,
                          "a panel of pairs is an expanded slice already");
            multiply_in_place<BFloat16Arithmetic, ExpandedWords>(job, 1, Weight::kBytes);
        } else {
            multiply_by_tiles<BFloat16Tiles>(job, {1, Weight::kBytes, expand});
        }
    }

    static constexpr PackedMethod kMethod = {BFloat16Tiles::kRows, sizeof(Words),
                                             convert_strip<BFloat16Tiles, BFloat16>, multiply};
};

}  // namespace
}  // namespace gg
