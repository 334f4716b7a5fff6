// One instruction set's gated delta rule. A token takes one pass over a strip of the state, which
// decays it, updates it, and multiplies it by the token's query and by the next token's key.
#include "kernels/gated_delta/table.h"
#include "kernels/loop.h"
#include "math/exp2.h"

namespace gg {
namespace {

constexpr int kVectors = smaller(4, kStripColumns / lanes());
constexpr int64_t kVectorBytes = 4 * lanes();
constexpr int64_t kRowBytes = kVectors * kVectorBytes;

template <class Body>
void each_vector(Body body) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; v++) body(v);
}

// Zero from -87.7 down, where it would be subnormal.
F32 exponential(F32 x) {
    constexpr float kRestOfLog2E = 0x1.4ae0cp-26F;
    const F32 clamped = at_most(splat(88.73F), at_least(splat(-88), x));
    const F32 rounded =
        at_most(splat(kRounder + 127), fma(clamped, splat(kLog2E), splat(kRounder)));
    const F32 r = fms(clamped, splat(kLog2E), sub(rounded, splat(kRounder)));
    return mul(exp2_fraction(fma(clamped, splat(kRestOfLog2E), r)), power_of_two(rounded));
}

struct Place {
    char* data;
    int64_t stride;
};

class Strip {
public:
    Strip(const GatedDelta& job, int64_t column)
        : job_(job),
          column_(column),
          stored_{job.state + 4 * column, job.state_stride},
          held_{job.scratch, kRowBytes} {}

    void run() {
        hold();
        for (int64_t token = 0; token + 1 < job_.tokens; token++) step<false>(token, held_);
        step<true>(job_.tokens - 1, stored_);
    }

private:
    // A state's own rows may all fall in a few sets of the cache.
    void hold() {
        each_vector([&](int v) { recalled_[v] = zero(); });
        const char* from = stored_.data;
        char* to = held_.data;
        for (const float *k = job_.k, *end = k + job_.key_size; k != end; k++) {
            each_vector([&](int v) {
                const F32 s = Float32::load(from + v * kVectorBytes, Whole{});
                recalled_[v] = fma(splat(*k), s, recalled_[v]);
                Float32::store(to + v * kVectorBytes, s, Whole{});
            });
            from += stored_.stride;
            to += kRowBytes;
        }
    }

    template <bool kLast>
    void step(int64_t token, Place to) {
        const int64_t size = job_.key_size;
        const F32 keep = splat(job_.decay[token]);
        if (job_.decay[token] == 0) clear();
        char* values = reinterpret_cast<char*>(job_.values + token * job_.columns + column_);
        F32 change[kVectors], result[kVectors];
        each_vector([&](int v) {
            const F32 value = Float32::load(values + v * kVectorBytes, Whole{});
            change[v] = mul(splat(job_.beta[token]), fnma(keep, recalled_[v], value));
            result[v] = recalled_[v] = zero();
        });
        const float* q = job_.q + token * size;
        const float* k = job_.k + token * size;
        const char* from = held_.data;
        const char* ahead = job_.next_state;
        const int64_t ahead_at = 4 * column_ * size;
        for (int64_t i = 0; i < size; i++, from += kRowBytes, to.data += to.stride) {
            const F32 key = splat(k[i]), query = splat(q[i]), next = splat(k[kLast ? i : size + i]);
            each_vector([&](int v) {
                const int64_t at = v * kVectorBytes;
                const F32 s = fma(key, change[v], mul(keep, Float32::load(from + at, Whole{})));
                Float32::store(to.data + at, s, Whole{});
                result[v] = fma(query, s, result[v]);
                if constexpr (!kLast) recalled_[v] = fma(next, s, recalled_[v]);
                if (kLast && at % kCacheLine == 0)
                    prefetch_far(ahead, ahead_at + i * kRowBytes + at);
            });
        }
        each_vector([&](int v) {
            Float32::store(values + v * kVectorBytes, mul(result[v], splat(job_.scale)), Whole{});
        });
    }

    // A factor of zero would leave a NaN or an infinity as NaN.
    void clear() {
        memset(held_.data, 0, job_.key_size * kRowBytes);
        each_vector([&](int v) { recalled_[v] = zero(); });
    }

    const GatedDelta& job_;
    int64_t column_;
    Place stored_, held_;
    F32 recalled_[kVectors];  // the next token's key times the state
};

GG_KERNEL void run(const GatedDelta& arguments) {
    const GatedDelta job = arguments;  // a copy, which stores can't alias
    char* decay = reinterpret_cast<char*>(job.decay);
    for (int64_t at = 0; at < 4 * job.tokens; at += kVectorBytes) {
        Float32::store(decay + at, exponential(Float32::load(decay + at, Whole{})), Whole{});
    }
    for (int64_t column = 0; column < job.columns; column += kVectors * lanes()) {
        Strip(job, column).run();
    }
}

}  // namespace

namespace GG_ISA {
extern constexpr GatedDeltaKernels kGatedDeltaKernels = {run};
}  // namespace GG_ISA
}  // namespace gg
