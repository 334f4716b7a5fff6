// Float arrays to ggml's blocks.
#pragma once

#include "ops/caller.h"

namespace gg::ops {

// Without `checks_first`, x is read once and not twice, and a refusal may leave the output half
// written. If a value of x is refused, `refused` becomes its position in C order.
void quantize(Caller& caller, const View& x, gg_type format, const View& importance,
              bool checks_first, int64_t& refused, Output& output);

// The same with a matrix of importance, in two steps, so that one factor serves many calls.
// `tokens` is how many inputs the matrix is the mean of, or 0 to take it as exact. `errors` may be
// left out, or gets e H e' for each row.
void factor_moments(Caller& caller, const View& moments, double tokens, Output& output);
void quantize_factored(Caller& caller, const View& x, gg_type format, const View& factor,
                       const View& errors, Output& output);
// x times the inverse of the damped matrix, into a new array.
void solve_factored(Caller& caller, const View& x, const View& factor, Output& output);

}  // namespace gg::ops
