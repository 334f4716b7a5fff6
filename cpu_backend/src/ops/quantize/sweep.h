// Rows under a factored matrix of importance, a panel to a thread.
#pragma once

#include "ops/quantize/factor.h"

namespace gg {

// Every value must be fit for the format. `errors` is null, or gets each row's e H e'.
void sweep_rows(Caller& caller, const View& x, gg_type format, const Factor& factor,
                const View& blocks, float* errors);

// Dense rows of x times the inverse of the damped H.
void solve_rows(Caller& caller, const View& x, const Factor& factor, float* solutions);

}  // namespace gg
