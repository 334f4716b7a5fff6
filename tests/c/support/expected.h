// What an output should be, bit for bit.
#pragma once

#include <string>

#include "support/array.h"

namespace gg::test {

enum class NanBits { kPromised, kAny };

class Expected {
public:
    explicit Expected(Array values = Array(), NanBits nan_bits = NanBits::kPromised)
        : values_(std::move(values)), nan_bits_(nan_bits) {}

    // `exact` rounded once to `type` by base.
    static Expected rounded(const Array& exact, gg_type type, NanBits nan_bits,
                            gg_overflow mode = GG_OVERFLOW_IEEE);

    const Array& values() const { return values_; }
    Expected empty_copy() const;
    void append(const Expected& other, int64_t first, int64_t count);

    // Compares `got` with `count` values from `first` on. Returns its first wrong index, or -1.
    int64_t mismatch(const char* got, int64_t first, int64_t count) const;
    // Says in hexadecimal how element `index` of `got` is wrong.
    std::string describe(const char* got, int64_t first, int64_t index) const;

private:
    bool tolerates(uint64_t got, int64_t index) const;

    Array values_;
    NanBits nan_bits_;
    Array unrounded_;  // to tell exact ties by; empty unless misrounds_fp16_ties()
};

// Bochs 2.7 rounds an exact tie of vcvtps2ph away from zero. This runs the bare instruction.
bool misrounds_fp16_ties();

// Of the values, with every NaN alike, so that it is the same in either byte order.
uint64_t hash(const Array& array, uint64_t seed);

}  // namespace gg::test
