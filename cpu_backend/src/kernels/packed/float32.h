// Any weight's float32 values times x as it is.
#pragma once

#include "kernels/packed/blocks.h"
#include "kernels/packed/floats.h"

namespace gg {
namespace {

struct Float32Arithmetic {
    static constexpr int kValuesInWord = 1;

    static F32 multiply_add(F32 sums, U32 w, U32 x) { return fma(as_float(w), as_float(x), sums); }
};

using Float32Tiles = FloatTiles<Float32Arithmetic>;

// The decoders below call emit(quad, i, vector, w) for each value 4 * quad + i of a block, in
// order, and on_quad(quad) before each quad. kRowVectors sums hide each other's latency in a row's
// product.

template <gg_type kName, class Format>
struct PlainValues {
    static constexpr gg_type kType = kName;
    static constexpr int kValues = kPlainBlock;
    static constexpr int64_t kBytes = kValues * Format::kSize * kPanelRows;
    // Memory gives two panels at once a tenth faster than four.
    static constexpr int kRowPanels = Format::kSize > 1 ? 2 : 4;
    static constexpr int kRowVectors = !kHasF16 ? 4 : smaller(8, kRowPanels* kPanelRows / lanes());

    static F32 value(Fields b, int64_t quad, int i) {
        if constexpr (kName == GG_TYPE_BF16) {
            const U32 pair = b.word(8 * quad + (i & 2) * Format::kSize);
            return as_float(i % 2 == 0 ? shl(pair, 16) : keep_bits(pair, 0xFFFF0000));
        }
        return Format::load(b.at((4 * quad + i) * Format::kSize, Format::kSize), Whole{});
    }

    // Tiles may also read the panels where they lie.
    static constexpr bool kWidensCheaply = kHasF16 && Format::kSize > 1;
    static constexpr int64_t kFieldBytes = kName == GG_TYPE_BF16 ? 4 : Format::kSize;
    static constexpr int64_t kRunBytes = 2 * Format::kSize * kPanelRows;

    static U32 word(const char* run, int i) { return bits(value({run, 0}, 0, i)); }

    template <int kVectors, class OnQuad, class Emit>
    static void decode(const Columns<kVectors>& columns, int64_t offset, OnQuad on_quad,
                       Emit emit) {
#pragma GCC unroll 1
        for (int64_t quad = 0; quad < kValues / 4; quad++) {
            on_quad(quad);
            unrolled<4>([&](int i) {
                unrolled<kVectors>(
                    [&](int v) { emit(quad, i, v, value(columns.fields(v, offset), quad, i)); });
            });
        }
    }
};

template <class Block>
struct BlockValues : Block {
    static constexpr int kRowVectors = kHasF16 ? 4 : 2;
    static constexpr bool kWidensCheaply = false;

    template <int kVectors, class OnQuad, class Emit>
    static void decode(const Columns<kVectors>& columns, int64_t offset, OnQuad on_quad,
                       Emit emit) {
        constexpr unsigned kQuads = Block::kQuads;
        typename Block::Codes blocks[kVectors];
        unrolled<kVectors>([&](int v) { blocks[v].start(columns.fields(v, offset)); });
#pragma GCC unroll 1
        for (unsigned group = 0; group < Block::kValues / Block::kGroup; group++) {
            F32 scales[kVectors];
            F32 minimums[kVectors];
            typename Block::Codes::Group stored[kVectors];
            unrolled<kVectors>([&](int v) {
                scales[v] = blocks[v].scale(group);
                minimums[v] = Block::minimum(columns.fields(v, offset), group);
                stored[v] = blocks[v].group(group);
            });
#pragma GCC unroll 1
            for (unsigned own = 0; own < kQuads; own++) {
                const unsigned quad = group * kQuads + own;
                on_quad(quad);
                unrolled<kVectors>([&](int v) {
                    const U32 codes =
                        sub_bytes(stored[v][own], splat_bits(Block::kOffset * kEachByte));
                    unrolled<4>([&](int i) {
                        const F32 code = to_float(signed_byte(codes, i));
                        emit(quad, i, v,
                             Block::kHasMinimum ? fma(scales[v], code, minimums[v])
                                                : mul(scales[v], code));
                    });
                });
            }
        }
    }
};

template <class Values>
struct Float32Method {
    static constexpr int kBlockSteps = Values::kValues / kStepWords;
    // Fewer rows don't repay expanding a weight that a tile can widen for itself.
    static constexpr int64_t kRowsToExpand = 64;

    GG_KERNEL static void expand(const Columns<Float32Tiles::kVectors>& tile_columns,
                                 int64_t offset, int64_t steps, char* expanded) {
        const auto columns = tile_columns;  // a copy, which stores can't alias
        for (int64_t done = 0; done < steps; done += kBlockSteps, offset += Values::kBytes) {
            const auto store = [&](int64_t quad, int i, int v, F32 w) {
                const int64_t word = done * kStepWords + 4 * quad + i;
                Float32::store(expanded + expanded_offset(v, word), w, Whole{});
            };
            Values::decode(columns, offset, [](int64_t) {}, store);
        }
    }

    GG_KERNEL static void multiply_row(const PackedProduct& job) {
        const auto add_block = [](const auto& columns, int64_t at, const Words* x, F32* sums) {
            constexpr int64_t kShare = divide_up(Values::kBytes, Values::kValues / 4);
            const int64_t ahead = columns.ahead_of(at);
            const auto fetch = [&](int64_t quad) {
                columns.template prefetch_lines<kShare>(ahead + quad * kShare);
            };
            Values::decode(columns, at, fetch, [&](int64_t quad, int i, int v, F32 w) {
                const char* value = reinterpret_cast<const char*>(x) + 16 * quad + 4 * int64_t{i};
                sums[v] = fma(w, splat(read<float>(value)), sums[v]);
            });
        };
        multiply_float_rows<Float32Tiles, Values::kRowVectors, kBlockSteps, Values::kBytes>(
            job, add_block);
    }

    static void multiply(const PackedProduct& job) {
        if (job.m == 1) return multiply_row(job);
        if constexpr (Values::kWidensCheaply) {
            if (job.m < kRowsToExpand) {
                return multiply_in_place<Float32Arithmetic, Values>(job, kBlockSteps,
                                                                    Values::kBytes);
            }
        }
        multiply_by_tiles<Float32Tiles>(job, {kBlockSteps, Values::kBytes, expand});
    }

    static constexpr PackedMethod kMethod = {Float32Tiles::kRows, 32 * Float32::kSize,
                                             convert_strip<Float32Tiles, Float32>, multiply};
};

template <class Block>
using Float32BlockMethod = Float32Method<BlockValues<Block>>;

}  // namespace
}  // namespace gg
