// Which instructions this CPU and its operating system can run.
#pragma once

#include <cstdint>

namespace gg {

enum Feature : uint8_t {
    kBaseline = 0,
    kSse2 = 1,
    kAvx2 = 2,    // with FMA and F16C
    kAvx512 = 4,  // F, BW, VL and DQ
    kNeon = 8,
    kSve = 16,
};

struct X86Registers {
    uint32_t leaf1_ecx;
    uint32_t leaf1_edx;
    uint32_t leaf7_ebx;
    uint64_t xcr0;  // the register state that the OS saves
};

// Pure, so that a test can describe any CPU. Returns Feature bits.
constexpr unsigned x86_features(const X86Registers& cpu) {
    const auto has = [](uint64_t word, uint64_t wanted) { return (word & wanted) == wanted; };
    constexpr uint32_t kSse2Bit = 1U << 26;
    constexpr uint32_t kFmaOsxsaveAvxF16c = 1U << 12 | 1U << 27 | 1U << 28 | 1U << 29;
    constexpr uint32_t kAvx2Bit = 1U << 5;
    constexpr uint32_t kAvx512FDqBwVl = 1U << 16 | 1U << 17 | 1U << 30 | 1U << 31;
    constexpr uint64_t kYmmState = 0x06;
    constexpr uint64_t kZmmState = 0xE6;

    const bool sse2 = has(cpu.leaf1_edx, kSse2Bit);
    const bool avx2 = sse2 && has(cpu.leaf1_ecx, kFmaOsxsaveAvxF16c) &&
                      has(cpu.leaf7_ebx, kAvx2Bit) && has(cpu.xcr0, kYmmState);
    const bool avx512 = avx2 && has(cpu.leaf7_ebx, kAvx512FDqBwVl) && has(cpu.xcr0, kZmmState);
    return (sse2 ? kSse2 : kBaseline) | (avx2 ? kAvx2 : kBaseline) | (avx512 ? kAvx512 : kBaseline);
}

unsigned host_features();

}  // namespace gg
