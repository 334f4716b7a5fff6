// What the suites of packed products share.
#pragma once

#include <gg/cpu.h>

#include "support/array.h"
#include "support/random.h"

namespace gg::test {

// Values of a moderate size, in any type.
Array random_weight(gg_type type, int64_t values, Random& random);

// Holds y to the documented bound on x times the weight, plus the bias, which may be empty.
void check_product(const Array& y, const Array& x_array, const Array& weight,
                   const Array& bias_array, gg_compute compute, int64_t k);

}  // namespace gg::test
