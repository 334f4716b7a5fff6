// gg.base runs on the calling thread, and allocates as NumPy does.
#include "engine.h"

#include "runtime/kernel_scope.h"

namespace gg {

Schedule schedule(double nanoseconds, int64_t /*streamable_bytes*/) {
    constexpr double kSlowerThanSimd = 16;
    return {1, nanoseconds * kSlowerThanSimd < kBriefNanoseconds, false};
}

void execute(const Schedule& schedule, int64_t units, Callback<int64_t, int64_t, int> body) {
    const WithoutGil released(!schedule.brief);
    const KernelScope scope;
    body(0, units, 0);
}

void allocating(int64_t /*bytes*/, Callback<> create) { create(); }

}  // namespace gg
