// What the backend has found out about this machine.
#pragma once

#include <vector>

#include "ops/caller.h"

namespace gg::ops {

struct Machine {
    std::vector<const char*> features;  // the optional instructions in use
    int64_t lanes = 0;
    int64_t last_cache_bytes = 0;
};

void describe_machine(Caller& caller, Machine& machine);

// Fails if GG_DISABLE_FEATURES names something unknown.
void check_feature_setting(Caller& caller);

// Frees the scratch that is kept for the next call.
void release_scratch(Caller& caller);

}  // namespace gg::ops
