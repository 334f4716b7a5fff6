// softmax and the norms.
#pragma once

#include "ops/caller.h"

namespace gg::ops {

void softmax(Caller& caller, const View& x, double scale, bool causal, Output& output);

// Layer norm if `center` is set, and else RMS norm.
void normalize(Caller& caller, const View& x, const View& weight, const View& bias, double eps,
               bool center, Output& output);

}  // namespace gg::ops
