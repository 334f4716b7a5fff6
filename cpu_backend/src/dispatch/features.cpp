#include "dispatch/features.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace gg {

unsigned host_features() {
#if defined(__x86_64__)
    constexpr uint32_t kOsxsave = 1U << 27;
    X86Registers cpu = {};
    uint32_t unused = 0;
    __get_cpuid(1, &unused, &unused, &cpu.leaf1_ecx, &cpu.leaf1_edx);
    __get_cpuid_count(7, 0, &unused, &cpu.leaf7_ebx, &unused, &unused);
    if ((cpu.leaf1_ecx & kOsxsave) != 0) {
        uint32_t low = 0;
        __asm__ volatile("xgetbv" : "=a"(low), "=d"(unused) : "c"(0));
        cpu.xcr0 = low;
    }
    return x86_features(cpu);
#elif defined(__aarch64__) && defined(__linux__)
    constexpr unsigned long kSveCapability = 1UL << 22;
    return kNeon | ((getauxval(AT_HWCAP) & kSveCapability) != 0 ? kSve : kBaseline);
#elif defined(__aarch64__)
    return kNeon;
#else
    return kBaseline;
#endif
}

}  // namespace gg
