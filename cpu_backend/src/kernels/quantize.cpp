// Float32 values to ggml's blocks, a tile at a time.
#include "kernels/loop.h"
#include "kernels/quantize/squares.h"
#include "kernels/quantize/sweep.h"
#include "kernels/quantize/weights.h"

namespace gg {
namespace {

// Loads up to lanes() blocks of `count` values. Any other lanes are zero.
GG_KERNEL void load_blocks(Tile& tile, const float* source, int64_t blocks, int count,
                           F32* vectors) {
    if (blocks < lanes()) {
        memset(tile.staged, 0, lanes() * count * sizeof(float));
        memcpy(tile.staged, source, blocks * count * sizeof(float));
        source = tile.staged;
    }
    for (int64_t lane = 0; lane < lanes(); lane += square_side()) {
        for (int64_t i = 0; i < count; i += square_side()) {
            transpose_square(source + lane * count + i, count,
                             reinterpret_cast<float*>(vectors + i) + lane, lanes());
        }
    }
}

// The caller checks a piece before it is quantised, and has nothing else to do while it arrives.
inline void prefetch_next_piece(const float* values, int64_t count) {
#pragma GCC unroll 4
    for (int64_t line = 0; line < 4 * count; line += kCacheLine) {
        prefetch(reinterpret_cast<const char*>(values), 4 * kQuantizePiece + line);
    }
}

template <class Named>
void quantize(const float* values, const float* importance, int64_t block_count, char* blocks,
              char* scratch) {
    constexpr int kValues = Named::kFormat.values;
    constexpr int kBytes = Named::kFormat.bytes;
    constexpr bool kStressesLargeValues = Named::kFormat.stresses_large_values;
    Tile& tile = *reinterpret_cast<Tile*>(scratch);
    tile.has_importance = importance != nullptr;
    tile.weighted = tile.has_importance || kStressesLargeValues;
    for (int64_t done = 0; done < block_count; done += lanes()) {
        const int64_t left = block_count - done;
        load_blocks(tile, values + done * kValues, left, kValues, tile.values);
        prefetch_next_piece(values + done * kValues, lanes() * kValues);
        if (tile.has_importance) {
            load_blocks(tile, importance + done * kValues, left, kValues, tile.weights);
            normalize_importance(tile, kValues);
        } else if (kStressesLargeValues) {
            stress_large_values(tile, kValues);
        }
        char* const destination = blocks + done * kBytes;
        choose_scales<Named>(tile);
        BlockWriter<Named>::write(tile, {left < lanes() ? tile.spare_blocks : destination});
        if (left < lanes()) memcpy(destination, tile.spare_blocks, left * kBytes);
    }
}

GG_KERNEL bool all_within(const float* values, int64_t count, float limit) {
    const auto size_at = [&](int64_t i) {
        return magnitude_bits(Float32::load(reinterpret_cast<const char*>(values + i), Whole{}));
    };
    U32 largest = splat_bits(0);
    for (int64_t i = 0; i < count; i += 2 * lanes()) {
        largest = max_int(largest, max_int(size_at(i), size_at(i + lanes())));
    }
    return !any(less_int(bits(splat(limit)), largest));
}

constexpr QuantizeKernels make_table() {
    QuantizeKernels table = {all_within, {}, {}, kSquareKernels};
    for_each_block_format([&](gg_type type, auto named) {
        using Named = decltype(named);
        if constexpr (Named::kFormat.tries.starts > 0) {
            table.quantize[type] = quantize<Named>;
            table.sweep[type] = Sweep<Named>::kKernels;
        }
    });
    return table;
}

}  // namespace

namespace GG_ISA {
extern constexpr QuantizeKernels kQuantizeKernels = make_table();
}  // namespace GG_ISA
}  // namespace gg
