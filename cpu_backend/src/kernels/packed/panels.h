// Finding a vector's fields in the panels of a packed weight.
#pragma once

#include "kernels/loop.h"
#include "kernels/packed/table.h"
#include "simd/quads.h"

namespace gg {
namespace {

constexpr int64_t kVectorBytes = 4 * lanes();
// How much of a weight is on its way at once. Decoding keeps a core too busy to run ahead by
// itself.
constexpr int64_t kAhead = int64_t{12} * 1024;

// Calls body(0) to body(kCount - 1), unrolled so that arrays of vectors stay in registers.
template <int kCount, class Body>
void unrolled(Body body) {
#pragma GCC unroll 16
    for (int i = 0; i < kCount; i++) body(i);
}

// A block of one vector's rows. An offset is a field's in the block of a single row.
struct Fields {
    const char* block;
    int64_t lane;

    const char* at(int64_t offset, int64_t size) const {
        return block + kPanelRows * offset + lane * size;
    }
    U32 word(int64_t offset) const { return load32(at(offset, 4), Whole{}); }
    F32 f16(int64_t offset) const { return Float16::load(at(offset, 2), Whole{}); }
};

// The weight's rows for kVectors vectors of y's columns. Panels past the last repeat it.
template <int kVectors>
class Columns {
public:
    static constexpr int64_t kWidth = kVectors * lanes();
    static constexpr int kPanels = larger(1, kWidth / kPanelRows);

    Columns(const PackedProduct& job, int64_t first)
        : panel_bytes_(job.panel_bytes),
          lane_(kWidth < kPanelRows ? first % kPanelRows : 0),
          far_prefetch_(job.far_prefetch) {
        const int64_t last = (job.n - 1) / kPanelRows;
        unrolled<kPanels>([&](int p) {
            panels_[p] = job.panels + smaller(first / kPanelRows + p, last) * panel_bytes_;
        });
    }

    // `offset` is the block's in its panel.
    Fields fields(int vector, int64_t offset) const {
        const int64_t column = vector * lanes();
        return {panels_[column / kPanelRows] + offset, lane_ + column % kPanelRows};
    }

    // Past the end of these panels, an offset goes on in the next columns'.
    int64_t wrapped(int64_t offset) const {
        const int64_t others = (kPanels - 1) * panel_bytes_;
        return offset >= panel_bytes_ && offset < panel_bytes_ + others ? offset + others : offset;
    }
    // What to fetch while reading at `offset`.
    int64_t ahead_of(int64_t offset, int64_t least = 0) const {
        const int64_t lead = larger(least, kPanels == 1 ? kAhead : kAhead / 4);
        return wrapped(offset + (kPanels == 1 ? lead : smaller(lead, panel_bytes_)));
    }
    void prefetch_line(int64_t offset, bool far_off = false) const {
        with_prefetch(far_off || far_prefetch_, [&](auto fetch) {
            unrolled<kPanels>([&](int p) { fetch(panels_[p], offset); });
        });
    }
    // Share `part` of kParts of the lines of kBytes, for unrolled loops.
    template <int64_t kBytes, int64_t kParts>
    void prefetch_share(int64_t offset, int64_t part) const {
        const auto first = [](int64_t i) { return divide_up(i * kBytes, kParts * kCacheLine); };
        for (int64_t line = first(part); line < first(part + 1); line++) {
            // Compilers would gather a loop's requests at its top, where they wait for each other.
            __asm__ volatile("");
            prefetch_line(offset + line * kCacheLine);
        }
    }
    template <int64_t kBytes>
    void prefetch_lines(int64_t offset) const {
        unrolled<(kBytes + kCacheLine - 1) / kCacheLine>(
            [&](int line) { prefetch_line(offset + line * kCacheLine); });
    }

private:
    const char* panels_[kPanels];
    int64_t panel_bytes_;
    int64_t lane_;
    bool far_prefetch_;
};

// Method<Weight>::kMethod for the one of Weights that has this type, or null.
template <template <class> class Method, class... Weights>
const PackedMethod* find_method(gg_type type) {
    const PackedMethod* found = nullptr;
    ((found = Weights::kType == type ? &Method<Weights>::kMethod : found), ...);
    return found;
}

// Calls body(Float32{}), or the same for the format of another type that x or a bias may have.
template <class Body>
void with_input_format(gg_type type, Body body) {
    if (type == GG_TYPE_F32) {
        body(Float32{});
    } else if (type == GG_TYPE_F16) {
        body(Float16{});
    } else {
        body(BFloat16{});
    }
}

// The vector from value i on, in a row of `count` that goes on with zeros.
template <class Format>
F32 load_padded(const char* row, int64_t i, int64_t count) {
    if (i + lanes() <= count) return Format::load(row + i * Format::kSize, Whole{});
    return i < count ? Format::load(row + i * Format::kSize, First{count - i}) : zero();
}

GG_KERNEL inline F32 load_any_bias(const PackedProduct& job, int64_t column) {
    F32 bias = zero();
    with_input_format(job.bias_type, [&](auto format) {
        bias = load_padded<decltype(format)>(job.bias, column, job.n);
    });
    return bias;
}

inline F32 load_bias(const PackedProduct& job, int64_t column) {
    return job.bias == nullptr ? zero() : load_any_bias(job, column);
}

// Stores the lanes that lie within y.
inline void store_result(const PackedProduct& job, int64_t row, int64_t column, F32 v) {
    if (column >= job.n) return;
    char* y = job.y + row * job.y_stride + column * Float32::kSize;
    if (column + lanes() <= job.n) return Float32::store(y, v, Whole{});
    Float32::store(y, v, First{job.n - column});
}

}  // namespace
}  // namespace gg
