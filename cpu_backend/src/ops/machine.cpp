#include "ops/machine.h"

#include "dispatch/dispatch.h"
#include "dispatch/features.h"
#include "kernels/elementwise/table.h"
#include "ops/checks.h"
#include "runtime/cache.h"
#include "runtime/seats.h"

namespace gg::ops {

void describe_machine(Caller& /*caller*/, Machine& machine) {
    const Kernels& kernels = active_kernels();
    for (const OptionalFeature& feature : kOptionalFeatures) {
        if ((kernels.features & feature.bit) != 0) machine.features.push_back(feature.name);
    }
    machine.lanes = kernels.elementwise.lanes();
    machine.last_cache_bytes = last_cache_bytes();
}

void check_feature_setting(Caller& /*caller*/) {
    if (const char* error = bad_feature_setting()) refuse(GG_ERROR_ARGUMENT, error);
}

void release_scratch(Caller& /*caller*/) { Seats::release_kept(); }

}  // namespace gg::ops
