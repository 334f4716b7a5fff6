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

F32 get(const char* p) { return Float32::load(p, Whole{}); }
void put(char* p, F32 v) { Float32::store(p, v, Whole{}); }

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

// What a key's row of the state gains, given what that key recalled before the decay.
F32 change_for(F32 value, F32 recalled, F32 keep, F32 beta) {
    return mul(beta, fnma(keep, recalled, value));
}
F32 updated(F32 state, F32 keep, F32 key, F32 change) { return fma(key, change, mul(keep, state)); }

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
                const F32 s = get(from + v * kVectorBytes);
                recalled_[v] = fma(splat(*k), s, recalled_[v]);
                put(to + v * kVectorBytes, s);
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
            const F32 value = get(values + v * kVectorBytes);
            change[v] = change_for(value, recalled_[v], keep, splat(job_.beta[token]));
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
                const F32 s = updated(get(from + at), keep, key, change[v]);
                put(to.data + at, s);
                result[v] = fma(query, s, result[v]);
                if constexpr (!kLast) recalled_[v] = fma(next, s, recalled_[v]);
                if (kLast && at % kCacheLine == 0)
                    prefetch_far(ahead, ahead_at + i * kRowBytes + at);
            });
        }
        each_vector(
            [&](int v) { put(values + v * kVectorBytes, mul(result[v], splat(job_.scale))); });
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

// One token doesn't repay holding strips. It goes through the state twice in the order of memory, a
// few rows at a time, with the same arithmetic. The sums wait in scratch.
class LoneToken {
public:
    explicit LoneToken(const GatedDelta& job)
        : job_(job),
          bytes_(4 * job.columns),
          sums_(job.scratch),
          changes_(reinterpret_cast<char*>(job.values)) {}

    void run() const {
        const F32 keep = splat(*job_.decay), beta = splat(*job_.beta), scale = splat(job_.scale);
        for (int64_t i = 0; *job_.decay == 0 && i < job_.key_size; i++) memset(row(i), 0, bytes_);
        memset(sums_, 0, bytes_);
        const int64_t grouped = job_.key_size / kGroupRows * kGroupRows;
        for (int64_t i = 0; i < grouped; i += kGroupRows) recall<kGroupRows>(i);
        for (int64_t i = grouped; i < job_.key_size; i++) recall<1>(i);
        for (int64_t at = 0; at < bytes_; at += kVectorBytes) {
            put(changes_ + at, change_for(get(changes_ + at), get(sums_ + at), keep, beta));
            put(sums_ + at, zero());
        }
        for (int64_t i = 0; i < grouped; i += kGroupRows) update<kGroupRows>(i, keep);
        for (int64_t i = grouped; i < job_.key_size; i++) update<1>(i, keep);
        for (int64_t at = 0; at < bytes_; at += kVectorBytes)
            put(changes_ + at, mul(get(sums_ + at), scale));
    }

private:
    static constexpr int kGroupRows = 4;

    char* row(int64_t i) const { return job_.state + i * job_.state_stride; }

    // The two passes fetch the next state between them. They have come through `done` bytes.
    template <int kRows>
    void fetch(int64_t done) const {
        for (int64_t line = 0; line < kRows * kVectorBytes / 2; line += kCacheLine) {
            prefetch_far(job_.next_state, (done >> 1) + line);
        }
    }

    template <int kRows>
    void recall(int64_t first) const {
        F32 keys[kRows];
        for (int r = 0; r < kRows; r++) keys[r] = splat(job_.k[first + r]);
        const char* rows = row(first);
#pragma GCC unroll 2
        for (int64_t at = 0; at < bytes_; at += kVectorBytes) {
            fetch<kRows>(first * bytes_ + kRows * at);
            F32 sum = get(sums_ + at);
            for (int r = 0; r < kRows; r++)
                sum = fma(keys[r], get(rows + r * job_.state_stride + at), sum);
            put(sums_ + at, sum);
        }
    }

    template <int kRows>
    void update(int64_t first, F32 keep) const {
        F32 keys[kRows], queries[kRows];
        for (int r = 0; r < kRows; r++) {
            keys[r] = splat(job_.k[first + r]);
            queries[r] = splat(job_.q[first + r]);
        }
        char* rows = row(first);
#pragma GCC unroll 2
        for (int64_t at = 0; at < bytes_; at += kVectorBytes) {
            fetch<kRows>((job_.key_size + first) * bytes_ + kRows * at);
            const F32 change = get(changes_ + at);
            F32 sum = get(sums_ + at);
            for (int r = 0; r < kRows; r++) {
                char* place = rows + r * job_.state_stride + at;
                const F32 s = updated(get(place), keep, keys[r], change);
                put(place, s);
                sum = fma(queries[r], s, sum);
            }
            put(sums_ + at, sum);
        }
    }

    const GatedDelta& job_;
    int64_t bytes_;  // of a row
    char* sums_;
    char* changes_;  // at first the values, and in the end the results
};

GG_KERNEL void run(const GatedDelta& arguments) {
    const GatedDelta job = arguments;  // a copy, which stores can't alias
    char* decay = reinterpret_cast<char*>(job.decay);
    for (int64_t at = 0; at < 4 * job.tokens; at += kVectorBytes) {
        put(decay + at, exponential(get(decay + at)));
    }
    if (job.tokens == 1) return LoneToken(job).run();
    for (int64_t column = 0; column < job.columns; column += kVectors * lanes()) {
        Strip(job, column).run();
    }
}

}  // namespace

namespace GG_ISA {
extern constexpr GatedDeltaKernels kGatedDeltaKernels = {run};
}  // namespace GG_ISA
}  // namespace gg
