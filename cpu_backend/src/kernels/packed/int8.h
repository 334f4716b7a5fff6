// Quantised weights times x rounded to int8.
//
// A group's sum of products of codes is an exact integer, whichever instructions form it. Then
//   y += x's scale * (the weight's scale * that sum + the weight's minimum * the sum of x's codes)
// in one fixed order, group after group.
#pragma once

#include "kernels/packed/blocks.h"
#include "kernels/packed/rounding.h"
#include "kernels/packed/tiles.h"

namespace gg {
namespace {

enum class Sums {
    kPaired,   // dot_small's, for a whole group
    kSmall,    // the same, where they fit without taking the codes' offset away first
    kWidened,  // dot_small's, added up in 32 bits
    kFull,     // dot_full's
};

// What formats with the same arithmetic share. kCentre is an offset that the codes don't have, but
// that keeps paired sums in range.
template <int kGroup, bool kHasMinimum, Sums kSums, int kCentre>
struct Int8Tiles {
    using Record = RoundedGroup<kGroup>;
    static constexpr int kRows = kByteTileRows;
    static constexpr int kVectors = kByteTileVectors;
    static constexpr int kStep = kGroup;
    static constexpr int kQuads = kGroup / 4;
    static constexpr int kFetches = kQuads;
    // Sums that start from kRounder's bits are floats already, and a fused product takes it away
    // again exactly. That spares one of a group's three float operations, and changes only the sign
    // of a zero, which every way drops at the end.
    static constexpr bool kBiased = kHasF16 && kSums != Sums::kPaired && !kHasMinimum;
    // Where dot_full would move signs to x, a code is expanded to its magnitude and a mask that
    // flips x's bits, which is cheaper. A flipped x is -x - 1, so the sums start from what is lost.
    static constexpr bool kFlips = kPairedSums && kSums == Sums::kFull;
    static_assert(!kFlips || kBiased);
    static constexpr bool kHasSecond = kHasMinimum || kBiased;
    // An expanded step has lines of kVectors vectors: one for each quad, any masks, the scales, any
    // second factors, and any starts.
    static constexpr int kScaleLine = kFlips ? 2 * kQuads : kQuads;
    static constexpr int kStartLine = kScaleLine + (kHasSecond ? 2 : 1);
    static constexpr int64_t kLineBytes = kVectors * kVectorBytes;
    static constexpr int64_t kStepBytes = (kStartLine + (kFlips ? 1 : 0)) * kLineBytes;
    static constexpr int64_t kSliceValues = kFlips ? 4096 / lanes() : kVectors == 3 ? 576 : 768;
    static constexpr int64_t kSliceSteps = kSliceValues / kStep;
    static_assert(kSliceSteps * kStepBytes <= kExpandedBytes);

    static int64_t slice_steps(int64_t steps, int64_t block_steps, int64_t rows) {
        // With few rows, a wide slice must leave the first cache room for the weights on their way.
        const int64_t most =
            kSliceSteps / (kVectors == 3 && rows < 64 ? 2 : 1) / block_steps * block_steps;
        return round_up(divide_up(steps, divide_up(steps, most)), block_steps);
    }

    static U32 dot(U32 sums, U32 codes, U32 x) {
        if constexpr (kSums == Sums::kWidened) return dot_widened(sums, codes, x);
        return kSums == Sums::kFull ? dot_full(sums, codes, x) : dot_small(sums, codes, x);
    }

    static U32 start(const Record& x) { return splat_bits(kSums == Sums::kSmall ? 0 : x.start); }

    // `second` is second_factor's.
    static F32 add_group(F32 y, U32 sums, F32 scale, F32 second, const Record& x) {
        if constexpr (kSums == Sums::kPaired || kSums == Sums::kSmall) sums = small_total(sums);
        if constexpr (kSums == Sums::kSmall && kBiased) sums = add(sums, splat_bits(x.start));
        if constexpr (kBiased) return fma(fma(scale, as_float(sums), second), splat(x.scale), y);
        F32 sum = to_float(sums);
        if constexpr (kCentre != 0) sum = fma(splat(kCentre), splat(x.sum), sum);
        const F32 scaled =
            kHasMinimum ? fma(scale, sum, mul(second, splat(x.sum))) : mul(scale, sum);
        return fma(scaled, splat(x.scale), y);
    }

    template <int kHeight, int kLines, int kWidth = kVectors>
    GG_KERNEL static void multiply(const Tile<Int8Tiles>& tile) {
        F32 y[kHeight][kWidth];
        unrolled<kHeight>([&](int r) {
            tile.prefetch_y(r);
            unrolled<kWidth>([&](int v) { y[r][v] = tile.load_start(r, v); });
        });
        const char* w = tile.expanded;
        const auto line = [&](int i, int v) {
            return load32(w + i * kLineBytes + v * kVectorBytes, Whole{});
        };
        int64_t fetch = tile.fetch;
        const Record* end = tile.x + tile.steps * kHeight;
        for (const Record* x = tile.x; x != end; x += kHeight, w += kStepBytes) {
            fetch = tile.columns.wrapped(fetch);
            U32 sums[kHeight][kWidth];
            unrolled<kHeight>([&](int r) {
                unrolled<kWidth>(
                    [&](int v) { sums[r][v] = kFlips ? line(kStartLine, v) : start(x[r]); });
            });
#pragma GCC unroll 8
            for (int quad = 0; quad < kQuads; quad++) {
                if (quad < kLines) tile.template fetch_line<kLines>(fetch);
                if (quad * kCacheLine < kHeight * int64_t{sizeof(Record)}) {
                    prefetch(x->codes, tile.x_ahead + quad * kCacheLine);
                }
                U32 codes[kWidth], masks[kWidth];
                unrolled<kWidth>([&](int v) {
                    codes[v] = line(quad, v);
                    if (kFlips) masks[v] = line(kQuads + quad, v);
                });
                unrolled<kHeight>([&](int r) {
                    const U32 four = splat_quad(x[r].codes + 4 * quad);
                    unrolled<kWidth>([&](int v) {
                        if constexpr (kFlips) {
                            sums[r][v] = dot_widened(sums[r][v], codes[v], bit_xor(four, masks[v]));
                        } else {
                            sums[r][v] = dot(sums[r][v], codes[v], four);
                        }
                    });
                });
            }
            unrolled<kHeight>([&](int r) {
                unrolled<kWidth>([&](int v) {
                    const F32 second = kHasSecond ? as_float(line(kScaleLine + 1, v)) : zero();
                    y[r][v] =
                        add_group(y[r][v], sums[r][v], as_float(line(kScaleLine, v)), second, x[r]);
                });
            });
        }
        unrolled<kHeight>(
            [&](int r) { unrolled<kWidth>([&](int v) { y[r][v] = add(y[r][v], zero()); }); });
        tile.store(y);
    }
};

template <class Block>
struct Int8Method {
    // Half of a group's products are summed in 16 bits.
    static constexpr bool kFits = (Block::kLargestCode - Block::kOffset) * Block::kGroup <= 512;
    static constexpr bool kIsSmall = Block::kLargestCode * Block::kGroup <= 512;
    static_assert(!Block::kHasMinimum || Block::kOffset == 0);
    static constexpr Sums kSums = !kPairedSums || Block::kIsFull ? Sums::kFull
                                  : kIsSmall                     ? Sums::kSmall
                                  : kFits || Block::kOffset == 0 ? Sums::kPaired
                                                                 : Sums::kWidened;
    static constexpr int kCentre =
        kSums == Sums::kPaired && !kFits ? (Block::kLargestCode + 1) / 2 : 0;
    using Tiles = Int8Tiles<Block::kGroup, Block::kHasMinimum, kSums, kCentre>;
    using Record = typename Tiles::Record;
    using Codes = typename Block::Codes;
    static constexpr int kGroups = Block::kValues / Block::kGroup;
    static constexpr int kRowVectors = kHasF16 ? kPanelRows / lanes() : 2;

    // Unrolled so that shifts are constants, except where speed matters less than size.
    template <class Body>
    static void for_each_group(Body body) {
        if constexpr (kHasF16 && !Block::kIsLong) {
            unrolled<kGroups>(body);
        } else if constexpr (kHasF16) {
            constexpr int kStep = 32 / Block::kGroup;
#pragma GCC unroll 1
            for (unsigned first = 0; first < kGroups / kStep; first++) {
                unrolled<kStep>([&](int i) { body(first * kStep + i); });
            }
        } else {
#pragma GCC unroll 1
            for (int group = 0; group < kGroups; group++) body(group);
        }
    }

    static F32 second_factor(F32 scale, Fields b, int group) {
        return Tiles::kBiased ? mul(scale, splat(-kRounder)) : Block::minimum(b, group);
    }

    GG_KERNEL static void expand(const Columns<Tiles::kVectors>& columns, int64_t offset,
                                 int64_t steps, char* __restrict expanded) {
        for (int64_t done = 0; done < steps; done += kGroups, offset += Block::kBytes) {
#pragma GCC unroll 1
            for (int v = 0; v < Tiles::kVectors; v++) {
                const Fields b = columns.fields(v, offset);
                Codes block;
                block.start(b);
                for_each_group([&](int group) {
                    char* step = expanded + (done + group) * Tiles::kStepBytes + v * kVectorBytes;
                    const auto put_line = [&](int i, U32 line) {
                        store32(step + i * Tiles::kLineBytes, line, Whole{});
                    };
                    const auto codes = block.group(group);
                    if constexpr (Tiles::kFlips) {
                        U32 lost = splat_bits(0);
                        unrolled<Tiles::kQuads>([&](int quad) {
                            const auto mask = same_bits<U32>(same_bits<Words8>(codes[quad]) < 0);
                            const U32 magnitudes = sub_bytes(bit_xor(codes[quad], mask), mask);
                            put_line(quad, magnitudes);
                            put_line(Tiles::kQuads + quad, mask);
                            lost = dot_small(lost, magnitudes, mask);
                        });
                        put_line(Tiles::kStartLine, sub(bits(splat(kRounder)), small_total(lost)));
                    } else {
                        unrolled<Tiles::kQuads>([&](int quad) { put_line(quad, codes[quad]); });
                    }
                    const F32 scale = block.scale(group);
                    put_line(Tiles::kScaleLine, bits(scale));
                    if (Tiles::kHasSecond)
                        put_line(Tiles::kScaleLine + 1, bits(second_factor(scale, b, group)));
                });
            }
        }
    }

    GG_KERNEL static void multiply_few(const PackedProduct& job) {
        multiply_by_rows<Tiles, kRowVectors>(job, [&](const auto& columns, const Record* x,
                                                      F32* y) {
            // A block of 256 isn't read in order, so no CPU could follow it.
            const bool sparse = kGroups == 1 && job.far_prefetch;
            for (int64_t at = 0; at < job.panel_bytes; at += Block::kBytes) {
                const int64_t ahead = columns.ahead_of(at);
                Codes blocks[kRowVectors];
                unrolled<kRowVectors>([&](int v) { blocks[v].start(columns.fields(v, at)); });
                for_each_group([&](int group) {
                    if (sparse) {
                        columns.prefetch_line(ahead);
                    } else if constexpr (Block::kIsLong) {
                        constexpr int64_t kShare = Block::kBytes / kGroups;
                        columns.template prefetch_lines<kShare>(ahead + group * kShare);
                    } else {
                        columns.template prefetch_share<Block::kBytes, kGroups>(ahead, group);
                    }
                    unrolled<kRowVectors>([&](int v) {
                        const Fields b = columns.fields(v, at);
                        const auto codes = blocks[v].group(group);
                        U32 sums = Tiles::start(*x);
                        unrolled<Tiles::kQuads>([&](int quad) {
                            sums = Tiles::dot(sums, codes[quad], splat_quad(x->codes + 4 * quad));
                        });
                        const F32 scale = blocks[v].scale(group);
                        y[v] =
                            Tiles::add_group(y[v], sums, scale, second_factor(scale, b, group), *x);
                    });
                    x += job.m;
                });
            }
            unrolled<kRowVectors>([&](int v) { y[v] = add(y[v], zero()); });
        });
    }

    static void multiply(const PackedProduct& job) {
        // Two rows don't repay expanding the weight.
        if (job.m <= 2) return multiply_few(job);
        multiply_by_tiles<Tiles>(job, {kGroups, Block::kBytes, expand});
    }

    // Whether a scale is too large for biased sums, or no number. Every CPU asks, so that they
    // agree.
    GG_KERNEL static bool overflows(const char* panel, int64_t bytes) {
        U32 largest = splat_bits(0);
        for (const char* block = panel; block < panel + bytes; block += Block::kBytes) {
            for (int64_t lane = 0; lane < kPanelRows; lane += lanes()) {
                Codes codes;
                codes.start({block, lane});
                largest = max_int(largest, magnitude_bits(codes.scale(0)));
            }
        }
        return any(less_int(bits(splat(0x1p104F)), largest));
    }

    // In a block of 256, a minimum times the sum of x's codes may round. The bound has room for
    // that unless a group's values are all one, and far smaller than their minimum.
    GG_KERNEL static bool cancels(const char* panel, int64_t bytes) {
        for (const char* block = panel; block < panel + bytes; block += Block::kBytes) {
            for (int i = 0; i < kGroups * kPanelRows; i += lanes()) {
                const Fields b = {block, i % kPanelRows};
                const auto group = static_cast<int>(i / kPanelRows);
                const auto codes = Codes{b}.group(group);
                const U32 first = codes[0];
                U32 differing = keep_bits(bit_xor(first, shr(first, 8)), 0xFFFFFF);
                for (int quad = 1; quad < Tiles::kQuads; quad++) {
                    differing = bit_or(differing, bit_xor(codes[quad], first));
                }
                const Mask constant = equal_int(differing, splat_bits(0));
                if (!any(constant)) continue;
                const F32 minimum = Block::minimum(b, group);
                const F32 value = fma(Block::scale(b, group), to_float(shr(first, 24)), minimum);
                const U32 enlarged = magnitude_bits(mul(value, splat(1024)));
                if (any(both(constant, less_int(enlarged, magnitude_bits(minimum))))) return true;
            }
        }
        return false;
    }

    static constexpr PackedMethod kMethod = [] {
        PackedMethod method = {Tiles::kRows, 32 / Block::kGroup * sizeof(Record),
                               round_for<Block::kGroup, Block::kOffset + kCentre,
                                         kSums == Sums::kPaired, Tiles::kBiased>,
                               multiply};
        if constexpr (Block::kHasMinimum && kGroups > 1) method.misses_bound = cancels;
        if constexpr (!Block::kHasMinimum) method.misses_bound = overflows;
        if (Tiles::kVectors == 3) method.column_step = 2 * Columns<3>::kWidth;
        return method;
    }();
};

}  // namespace
}  // namespace gg
