#include "support/float_modes.h"

#include <cfenv>

#include "support/formats.h"
#include "support/report.h"

namespace gg::test {
namespace {

#if defined(__x86_64__)
constexpr uint64_t kFlushBits = 0x8040;  // outputs and inputs
constexpr uint64_t kRoundUpBits = 0x4000;

uint64_t control_word() {
    uint32_t mxcsr;
    asm volatile("stmxcsr %0" : "=m"(mxcsr) : : "memory");
    return mxcsr & ~0x3FU;  // the rest are the sticky exceptions
}

void set_control_word(uint64_t word) {
    const auto mxcsr = static_cast<uint32_t>(word);
    asm volatile("ldmxcsr %0" : : "m"(mxcsr) : "memory");
}
#elif defined(__aarch64__)
constexpr uint64_t kFlushBits = 1U << 24 | 1U << 19;  // float32 and fp16
constexpr uint64_t kRoundUpBits = 1U << 22;

uint64_t control_word() {
    uint64_t fpcr;
    asm volatile("mrs %0, fpcr" : "=r"(fpcr) : : "memory");
    return fpcr;
}

void set_control_word(uint64_t word) { asm volatile("msr fpcr, %0" : : "r"(word) : "memory"); }
#else
constexpr uint64_t kFlushBits = 0;
constexpr uint64_t kRoundUpBits = 0;
uint64_t control_word() { return std::fegetround(); }
void set_control_word(uint64_t word) { std::fesetround(static_cast<int>(word)); }
#endif

struct FloatMode {
    const char* name;
    int rounding;
    uint64_t control_bits;
};

constexpr FloatMode kFloatModes[] = {
    {"flush-to-zero", FE_TONEAREST, kFlushBits},
    {"rounding up", FE_UPWARD, 0},
    {"rounding down", FE_DOWNWARD, 0},
    {"rounding toward zero", FE_TOWARDZERO, 0},
    // On x86, fegetround doesn't see a mode that is set this way.
    {"rounding up and flush-to-zero, by the control word", FE_TONEAREST, kRoundUpBits | kFlushBits},
};

// Shows that a mode is really on, in an emulator too.
bool arithmetic_is_default() {
    volatile float one = 1, tiny = 0x1p-30F, subnormal = 0x1p-140F;
    volatile float above = one + tiny, below = one - tiny, kept = subnormal * one;
    return above == 1 && below == 1 && bit_cast<uint32_t, float>(kept) != 0;
}

}  // namespace

void in_each_float_mode(const std::function<void()>& call, const std::function<void()>& check) {
    const uint64_t usual = control_word();
    for (const FloatMode& mode : kFloatModes) {
        if (mode.rounding == FE_TONEAREST && mode.control_bits == 0) continue;  // not on this CPU
        const Case scope(mode.name);
        std::fesetround(mode.rounding);
        set_control_word(control_word() | mode.control_bits);
        const uint64_t before = control_word();
        GG_EXPECT(!arithmetic_is_default());
        call();
        GG_EXPECT(control_word() == before);
        std::fesetround(FE_TONEAREST);
        set_control_word(usual);
        check();
    }
}

}  // namespace gg::test
