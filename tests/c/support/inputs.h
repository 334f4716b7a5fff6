// The values that are worth testing. They are the same on every platform.
#pragma once

#include "support/array.h"
#include "support/random.h"

namespace gg::test {

// Every list below starts with this many or fewer special values: zeros, NaNs, extremes.
constexpr int64_t kSpecialValues = 64;

// Every code of a narrow type. For a wide one, each rounding boundary of `to` and its neighbours.
// For blocks, random bytes.
const Array& cast_inputs(gg_type from, gg_type to);

// Every code of a narrow type. For float32, all magnitudes, and the ranges where activations bend.
const Array& activation_inputs(gg_type type);

// An index into such a list, which favours the special values.
int64_t pick_index(int64_t size, Random& random);
Array pick(const Array& inputs, int64_t count, Random& random);

// Values from `low` to `high`, rounded to the type.
Array uniform(gg_type type, int64_t count, double low, double high, Random& random);

}  // namespace gg::test
