// Converts every float32 to fp16 and bf16, and every code back: base against the reference, and
// each instruction set of this CPU against base, bit for bit.
#include <algorithm>
#include <atomic>
#include <cinttypes>
#include <cstdio>
#include <numeric>

#include "support/all_inputs.h"
#include "support/formats.h"

namespace gg::test {
namespace {

// Rounding is monotonic, so a run of inputs whose two ends give one code gives it throughout. So
// is cutting a NaN's payload, within a chunk.
void fill_reference(gg_type to, uint32_t first, int64_t count, uint16_t* codes) {
    const uint64_t code = reference_cast(first, GG_TYPE_F32, to, GG_OVERFLOW_IEEE);
    if (code == reference_cast(first + count - 1, GG_TYPE_F32, to, GG_OVERFLOW_IEEE)) {
        std::fill_n(codes, count, static_cast<uint16_t>(code));
        return;
    }
    fill_reference(to, first, count / 2, codes);
    fill_reference(to, static_cast<uint32_t>(first + count / 2), count / 2, codes + count / 2);
}

class Proof {
public:
    Proof(gg_type from, gg_type to) : from_(from), to_(to), wrong_(tables_.size() + 1) {}

    template <class From, class To>
    void check(const std::vector<From>& src, const std::vector<To>& reference,
               const std::vector<To>& base) {
        compare(0, src, base, reference);
        std::vector<To> got(src.size());
        for (size_t i = 0; i < tables_.size(); ++i) {
            std::fill(got.begin(), got.end(), static_cast<To>(~base[0]));
            tables_[i]->cast.ieee[from_][to_](
                {(const char*)src.data(), nullptr, (char*)got.data(), int64_t(src.size())});
            compare(i + 1, src, got, base);
        }
        checked_ += int64_t(src.size());
    }

    bool report(int64_t inputs) const {
        std::printf("%s to %s, %" PRId64 " inputs, wrong:", gg_type_name(from_), gg_type_name(to_),
                    checked_.load());
        for (size_t i = 0; i < wrong_.size(); ++i) {
            std::printf(" %s %" PRId64, name(i), wrong_[i].load());
        }
        std::puts("");
        return checked_ == inputs &&
               std::count(wrong_.begin(), wrong_.end(), 0) == int64_t(wrong_.size());
    }

private:
    const char* name(size_t who) const { return who == 0 ? "base" : tables_[who - 1]->name; }

    template <class From, class To>
    void compare(size_t who, const std::vector<From>& src, const std::vector<To>& got,
                 const std::vector<To>& wanted) {
        if (got == wanted) return;
        for (size_t i = 0; i < src.size(); ++i) {
            if (got[i] == wanted[i] || wrong_[who]++ >= 5) continue;
            std::printf("FAILED %s: %X gives %X, not %X\n", name(who), src[i], got[i], wanted[i]);
        }
    }

    const gg_type from_, to_;
    const std::vector<const Kernels*> tables_ = available_kernels();
    std::vector<std::atomic<int64_t>> wrong_;  // base, then the tables
    std::atomic<int64_t> checked_{0};
};

bool prove_narrowing(gg_type to, void (*base_row)(const float*, uint16_t*, int64_t)) {
    Proof proof(GG_TYPE_F32, to);
    parallel_for(core_count(), kChunks, [&](int64_t chunk, int) {
        const auto first = static_cast<uint32_t>(chunk * kChunkValues);
        std::vector<uint32_t> bits(kChunkValues);
        std::vector<float> values(kChunkValues);
        std::vector<uint16_t> reference(kChunkValues), base(kChunkValues);
        std::iota(bits.begin(), bits.end(), first);
        std::memcpy(values.data(), bits.data(), 4 * kChunkValues);
        fill_reference(to, first, kChunkValues, reference.data());
        base_row(values.data(), base.data(), kChunkValues);
        proof.check(bits, reference, base);
    });
    return proof.report(int64_t{1} << 32);
}

bool prove_widening(gg_type from, void (*base_row)(const uint16_t*, float*, int64_t)) {
    constexpr int64_t kCodes = 65536;
    std::vector<uint16_t> codes(kCodes);
    std::vector<float> values(kCodes);
    std::vector<uint32_t> reference(kCodes), base(kCodes);
    std::iota(codes.begin(), codes.end(), 0);
    for (const uint16_t code : codes) {
        reference[code] = uint32_t(reference_cast(code, from, GG_TYPE_F32, GG_OVERFLOW_IEEE));
    }
    base_row(codes.data(), values.data(), kCodes);
    std::memcpy(base.data(), values.data(), 4 * kCodes);
    Proof proof(from, GG_TYPE_F32);
    proof.check(codes, reference, base);
    return proof.report(kCodes);
}

}  // namespace
}  // namespace gg::test

int main() {
    using namespace gg::test;
    bool proved = prove_widening(GG_TYPE_F16, gg_fp16_to_fp32_row);
    proved &= prove_widening(GG_TYPE_BF16, gg_bf16_to_fp32_row);
    proved &= prove_narrowing(GG_TYPE_F16, gg_fp32_to_fp16_row);
    proved &= prove_narrowing(GG_TYPE_BF16, gg_fp32_to_bf16_row);
    return proved ? 0 : 1;
}
