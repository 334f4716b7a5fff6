#include "runtime/cache.h"

#include <algorithm>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace gg {
namespace {

constexpr int64_t kMiB = 1 << 20;

// Zero if the CPU doesn't say. Only x86 streams, so only x86 is asked.
int64_t largest_reported_cache() {
    int64_t largest = 0;
#if defined(__x86_64__)
    for (const unsigned leaf : {4U, 0x8000001DU}) {  // Intel's and AMD's, in one format
        unsigned kind = 0;
        unsigned shape = 0;
        unsigned sets = 0;
        unsigned unused = 0;
        for (unsigned i = 0; i < 8; i++) {
            if (!__get_cpuid_count(leaf, i, &kind, &shape, &sets, &unused) || kind % 32 == 0) break;
            const int64_t ways = (shape >> 22) + 1;
            const int64_t partitions = (shape >> 12 & 0x3FF) + 1;
            const int64_t line = (shape & 0xFFF) + 1;
            largest = std::max(largest, ways * partitions * line * (int64_t{sets} + 1));
        }
    }
#endif
    return largest;
}

// 4 or 5 for those generations of AMD's Zen, and otherwise 0.
int zen_generation() {
#if defined(__x86_64__)
    unsigned signature = 0;
    unsigned features = 0;
    unsigned unused = 0;
    __get_cpuid(1, &signature, &unused, &unused, &unused);
    __get_cpuid_count(7, 0, &unused, &features, &unused, &unused);
    // Only AMD has the families 0x19 and 0x1A. Zen 3 shares the first, but lacks AVX-512.
    const unsigned family = signature & 0x0FF00F00;
    if (family == 0x00A00F00 && (features & bit_AVX512F) != 0) return 4;
    if (family == 0x00B00F00) return 5;
#endif
    return 0;
}

}  // namespace

bool favours_far_prefetch() {
    static const bool zen4 = zen_generation() == 4;
    return zen4;
}

int64_t last_cache_bytes() {
    static const int64_t reported = largest_reported_cache();
    return reported > 0 ? reported : 8 * kMiB;
}

bool exceeds_cache(int64_t bytes) {
    // A server's hundreds of MiB are shared with all its other cores.
    constexpr int64_t kLargestShare = 64 * kMiB;
    // Zen 5 keeps enough of a somewhat larger array for plain stores to win.
    static const int64_t quarters = zen_generation() == 5 ? 8 : 3;
    return bytes > std::min(last_cache_bytes(), kLargestShare) * quarters / 4;
}

}  // namespace gg
