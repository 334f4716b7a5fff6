// Seeded numbers that are the same on every platform, which <random>'s distributions are not.
#pragma once

#include <cstdint>

namespace gg::test {

class Random {
public:
    explicit Random(uint64_t seed) : state_(seed) {}

    uint64_t bits() {  // SplitMix64
        uint64_t z = state_ += 0x9E3779B97F4A7C15;
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
        z = (z ^ z >> 27) * 0x94D049BB133111EB;
        return z ^ z >> 31;
    }

    int64_t below(int64_t limit) { return static_cast<int64_t>((bits() >> 32) * limit >> 32); }

    double between(double low, double high) {
        return low + (high - low) * static_cast<double>(bits() >> 11) * 0x1p-53;
    }

private:
    uint64_t state_;
};

}  // namespace gg::test
