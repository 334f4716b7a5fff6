// Puts the fields of a tile into its blocks.
#pragma once

#include "kernels/quantize/grids.h"
#include "math/formats.h"

namespace gg {
namespace {

// Where a tile's blocks go. Offsets are in bytes from the start of a block.
template <int kBlockBytes>
struct Blocks {
    char* first;

    // The low kCount bytes of each lane, little-endian.
    template <int kCount = 4>
    void put(int offset, U32 v) const {
        uint32_t words[lanes()];
        store32(reinterpret_cast<char*>(words), v, Whole{});
        __asm__("" : "+m"(words));  // loading the lanes back is cheaper than extracting them
        char* const field = first + offset;
        for (int64_t lane = 0; lane < lanes(); lane++) {
            uint32_t word = words[lane];
            if constexpr (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__) word = __builtin_bswap32(word);
            memcpy(field + lane * kBlockBytes, &word, kCount);
        }
    }

    // The words word_at(0) to word_at(kCount - 1), end to end.
    template <int kCount, class WordAt>
    void put_words(int offset, WordAt word_at) const {
        constexpr int kSide = square_side();
        if constexpr (kSide == 1 || kCount % kSide != 0) {
#pragma GCC unroll 1
            for (int w = 0; w < kCount; w++) put(offset + 4 * w, word_at(w));
        } else {
#pragma GCC unroll 1
            for (int w = 0; w < kCount; w += kSide) {
                F32 words[kSide];
                for (int i = 0; i < kSide; i++) words[i] = as_float(word_at(w + i));
                for (int64_t lane = 0; lane < lanes(); lane += kSide) {
                    float runs[kSide * kSide];
                    transpose_square(reinterpret_cast<float*>(words) + lane, lanes(), runs, kSide);
                    char* const field = first + lane * kBlockBytes + offset + int64_t{4} * w;
                    for (int64_t i = 0; i < kSide; i++) {
                        memcpy(field + i * kBlockBytes, runs + i * kSide, kSide * sizeof(float));
                    }
                }
            }
        }
    }

    void put_half(int offset, F32 v) const { put<2>(offset, Float16::to_code(v)); }

    // Bits kShift and up of kCount codes, as a BitField.
    template <int kCount, int kWidth, int kRun, int kShift = 0>
    void put_fields(int offset, const U32* codes) const {
        constexpr uint32_t kMask = ((1U << kWidth) - 1) * 0x01010101U;
        constexpr int kLayers = 8 / kWidth;
        constexpr int64_t kRunWords = kRun / 4;
        put_words<kCount / 4 / kLayers>(offset, [codes](int w) {
            const U32* lowest = codes + w / kRunWords * kRunWords * kLayers + w % kRunWords;
            U32 word = splat_bits(0);
            for (int layer = 0; layer < kLayers; layer++) {
                const U32 fields = keep_bits(shr(lowest[layer * kRunWords], kShift), kMask);
                word = bit_or(word, shl(fields, layer * kWidth));
            }
            return word;
        });
    }

    // The same for a run of 1, where they all fit a word.
    template <int kCount, int kWidth, int kShift = 0>
    void put_adjacent(int offset, const U32* codes) const {
        U32 word = splat_bits(0);
        for (int quad = 0; quad < kCount / 4; quad++) {
            U32 v = keep_bits(shr(codes[quad], kShift), ((1U << kWidth) - 1) * 0x01010101U);
            v = keep_bits(bit_or(v, shr(v, 8 - kWidth)), 0x00FF00FF);
            v = keep_bits(bit_or(v, shr(v, 16 - 2 * kWidth)), 0xFFFF);
            word = bit_or(word, shl(v, 4 * kWidth * quad));
        }
        put<kCount * kWidth / 8>(offset, word);
    }

    // Codes from 0 to 2, as a TritField of `words` words.
    void put_trits(int offset, int words, int digits, const U32* codes) const {
        for (int w = 0; w < words; w++) {
            U32 numbers = splat_bits(0);
            for (int digit = 0; digit < 5; digit++) {
                numbers = add(shl(numbers, 1), numbers);
                if (digit < digits) numbers = add(numbers, codes[digit * words + w]);
            }
            // Each 243rd becomes the 256th at or above it.
            U32 word = splat_bits(0);
#pragma GCC unroll 4
            for (int shift = 0; shift < 32; shift += 8) {
                const F32 number = to_float(keep_bits(shr(numbers, shift), 0xFF));
                const F32 raised = add(mul(number, splat(256 / 243.0F)), splat(0.498F));
                word =
                    bit_or(word, shl(keep_bits(bits(add(raised, splat(kRounder))), 0xFF), shift));
            }
            put(offset + 4 * w, word);
        }
    }
};

}  // namespace
}  // namespace gg
