// The ways to read a panel. Each calls step(load) for a part's rows in order, where load(v) gives a
// vector of the row's float32 values, and calls fetch(bytes) in step with the memory behind them.
#pragma once

#include "kernels/attention/blocks.h"

namespace gg {
namespace {

template <int64_t kCount>
struct ByteCount {};

struct PanelPart {
    const Panel& panel;
    int64_t first_row, rows;
    int64_t first_column;
};

template <class Format>
struct FloatReader {
    template <int kVectors, class Step, class Fetch>
    static void read(const PanelPart& part, Step step, Fetch fetch) {
        constexpr int64_t kStep = lanes() * Format::kSize;
        const int64_t stride = part.panel.stride;
        const char* row =
            part.panel.data + part.first_row * stride + part.first_column * Format::kSize;
#pragma GCC unroll 2
        for (int64_t left = part.rows; left > 0; left--, row += stride) {
            fetch(ByteCount<kVectors * kStep>{});
            step([=](int64_t v) { return Format::load(row + v * kStep, Whole{}); });
        }
    }
};

// What four rows of this many vectors take in Q8_0.
template <int kVectors>
using FourRows = ByteCount<4 * lanes() * kVectors * Q8_0::kFormat.bytes / kBlockValues>;

// It starts at the first row.
struct QuadReader {
    template <int kVectors, class Step, class Fetch>
    static void read(const PanelPart& part, Step step, Fetch fetch) {
        const char* quads = part.panel.data + 4 * part.first_column;
        const float* block_scales = part.panel.scales + part.first_column;
        for (int64_t left = part.rows; left > 0; left -= kBlockValues, block_scales += kTileKeys) {
            // A level is taken as the top byte of a lane, which needs no shift.
            F32 scales[kVectors];
            for (int v = 0; v < kVectors; v++) {
                scales[v] = mul(load_floats(block_scales + v * lanes()), splat(0x1p-24F));
            }
#pragma GCC unroll 1
            for (int quad = 0; quad < kBlockValues / 4; quad++, quads += kScoreStride) {
                fetch(FourRows<kVectors>{});
#pragma GCC unroll 4
                for (int back = 3; back >= 0; back--) {
                    step([&](int64_t v) {
                        const U32 word = load32(quads + 4 * v * lanes() - back, Whole{});
                        return mul(to_float(keep_bits(word, 0xFF000000)), scales[v]);
                    });
                }
            }
        }
    }
};

struct LevelReader {
    template <int kVectors, class Step, class Fetch>
    static void read(const PanelPart& part, Step step, Fetch fetch) {
        const int64_t stride = part.panel.stride, block_stride = part.panel.block_stride;
        const int64_t first_block = part.first_column / kBlockValues;
        const char* row = part.panel.data + part.first_row * stride + first_block * block_stride +
                          part.first_column % kBlockValues;
        const float* scales = part.panel.scales + first_block * kTileKeys + part.first_row;
        const auto next_row = [&] {
            step([&](int64_t v) {
                const int64_t block = v * lanes() / kBlockValues;
                const U32 levels =
                    load8_signed(row + block * block_stride + v * lanes() % kBlockValues, Whole{});
                return mul(to_float(levels), splat(scales[block * kTileKeys]));
            });
            row += stride;
            scales++;
        };
        int64_t left = part.rows;
        for (; left >= 4; left -= 4) {
            fetch(FourRows<kVectors>{});
#pragma GCC unroll 4
            for (int i = 0; i < 4; i++) next_row();
        }
#pragma GCC unroll 1
        for (; left > 0; left--) next_row();
    }
};

}  // namespace
}  // namespace gg
