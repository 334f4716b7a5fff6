// The tiles of the products that sum floats: "float32" and "bf16".
//
// Each slice of kSliceSteps steps is summed from zero, word after word, and then added to y. That
// rounds less than one long sum.
#pragma once

#include <type_traits>

#include "kernels/packed/tiles.h"

namespace gg {
namespace {

// A step is 16 words of x and of each of the weight's rows.
constexpr int kStepWords = 16;
constexpr int64_t kSliceSteps = 16;

struct Words {
    char bytes[4 * kStepWords];

    U32 splat_word(int64_t i) const { return splat_bits(read<uint32_t>(bytes + 4 * i)); }
};

// An expanded slice has all the words of one vector's rows, and then the next vector's. A panel of
// words is the same on a vector of 16 lanes, and can be read where it lies.
inline int64_t expanded_offset(int vector, int64_t word) {
    return (vector * kSliceSteps * kStepWords + word) * kVectorBytes;
}

// Where a tile finds the weight's words, in runs of two.
struct ExpandedWords {
    static constexpr int64_t kFieldBytes = 4;
    static constexpr int64_t kRunBytes = 2 * kVectorBytes;

    static U32 word(const char* run, int i) { return load32(run + i * kVectorBytes, Whole{}); }
};

// Wide vectors take two panels.
constexpr int kFloatTileVectors = lanes() < kPanelRows ? kTileVectors : 2;
constexpr int kFloatTileRows = kTileRows * kTileVectors / kFloatTileVectors;

// Arithmetic has kValuesInWord and multiply_add(sums, w, x).
template <class Arithmetic, class Source = ExpandedWords, int kMostRows = kFloatTileRows,
          int kWidth = kFloatTileVectors>
struct FloatTiles {
    using Record = Words;
    static constexpr int kVectors = kWidth;
    static constexpr int kRows = kMostRows;
    static constexpr int kStep = kStepWords * Arithmetic::kValuesInWord;
    static constexpr int kFetches = kStepWords;
    static_assert(kSliceSteps * kStepWords * kVectors * kVectorBytes <= kExpandedBytes);

    static int64_t slice_steps(int64_t, int64_t, int64_t) { return kSliceSteps; }

    template <int kHeight, int kLines>
    GG_KERNEL static void multiply(const Tile<FloatTiles>& tile) {
        F32 sums[kHeight][kVectors];
        unrolled<kHeight>([&](int r) {
            tile.prefetch_y(r);
            unrolled<kVectors>([&](int v) { sums[r][v] = zero(); });
        });
        constexpr int kRun = 2;
        const char* w[kVectors];
        unrolled<kVectors>([&](int v) {
            w[v] = tile.expanded != nullptr
                       ? tile.expanded + expanded_offset(v, 0)
                       : tile.columns.fields(v, tile.offset).at(0, Source::kFieldBytes);
        });
        int64_t fetch = tile.fetch;
        int64_t at = 0;
        const Record* end = tile.x + tile.steps * kHeight;
        for (const Record* x = tile.x; x != end; x += kHeight) {
            fetch = tile.columns.wrapped(fetch);
            if (kLines == 1) tile.template fetch_line<kLines>(fetch);
            int64_t x_ahead = tile.x_ahead;
#pragma GCC unroll 1
            for (int64_t first = 0; first < kStepWords; first += kRun, at += Source::kRunBytes) {
                unrolled<kRun>([&](int i) {
                    if (kLines > 1) tile.template fetch_line<kLines>(fetch);
                    prefetch(x->bytes, x_ahead);
                    x_ahead += int64_t{4} * kHeight;
                    U32 words[kVectors];
                    unrolled<kVectors>([&](int v) { words[v] = Source::word(w[v] + at, i); });
                    unrolled<kHeight>([&](int r) {
                        const U32 word = x[r].splat_word(first + i);
                        unrolled<kVectors>([&](int v) {
                            sums[r][v] = Arithmetic::multiply_add(sums[r][v], words[v], word);
                        });
                    });
                });
            }
        }
        unrolled<kHeight>([&](int r) {
            unrolled<kVectors>([&](int v) { sums[r][v] = add(tile.load_start(r, v), sums[r][v]); });
        });
        tile.store(sums);
    }
};

// Reads a weight's panels where they lie. A low tile is wider, or its sums would be too few to hide
// each other's latency.
template <class Arithmetic, class Source>
void multiply_in_place(const PackedProduct& job, int64_t block_steps, int64_t block_bytes) {
    using Low = FloatTiles<Arithmetic, Source, lanes() < kPanelRows ? 2 : 3, 4>;
    if constexpr (kFloatTileVectors < Low::kVectors) {
        if (job.m <= Low::kRows) return multiply_by_tiles<Low>(job, {block_steps, block_bytes});
    }
    multiply_by_tiles<FloatTiles<Arithmetic, Source>>(job, {block_steps, block_bytes});
}

// Prepares x as store(address, vector) writes it: Stored::kSize bytes for each value.
template <class Tiles, class Stored>
GG_KERNEL void convert_strip(const PackedInput& input) {
    const int64_t m = input.m, k = input.k;
    with_input_format(input.type, [&](auto format) {
        for (int64_t row = 0; row < m; row++) {
            const char* x = input.x + row * input.x_stride;
            Words* record = reinterpret_cast<Words*>(input.prepared) + row;
            for (int64_t i = 0; i < round_up(k, kPlainBlock); i += Tiles::kStep, record += m) {
                if (std::is_same_v<decltype(format), Stored> && i + Tiles::kStep <= k) {
                    __builtin_memcpy(record->bytes, x + i * Stored::kSize, sizeof(Words));
                    continue;
                }
                for (int64_t j = 0; j < Tiles::kStep; j += lanes()) {
                    const F32 v = load_padded<decltype(format)>(x, i + j, k);
                    Stored::store(record->bytes + j * Stored::kSize, v, Whole{});
                }
            }
        }
    });
}

// One row of x. add_block(columns, offset, x, sums) adds the products of a block of kBlockSteps
// steps.
template <class Tiles, int kVectors, int kBlockSteps, int64_t kBlockBytes, class AddBlock>
void multiply_float_rows(const PackedProduct& job, AddBlock add_block) {
    constexpr int64_t kSliceBytes = kSliceSteps / kBlockSteps * kBlockBytes;
    multiply_by_rows<Tiles, kVectors>(job, [&](const auto& columns, const Words* x, F32* y) {
        for (int64_t at = 0; at < job.panel_bytes;) {
            F32 sums[kVectors];
            unrolled<kVectors>([&](int v) { sums[v] = zero(); });
            const int64_t end = smaller(at + kSliceBytes, job.panel_bytes);
            for (; at < end; at += kBlockBytes, x += kBlockSteps) add_block(columns, at, x, sums);
            unrolled<kVectors>([&](int v) { y[v] = add(y[v], sums[v]); });
        }
    });
}

}  // namespace
}  // namespace gg
