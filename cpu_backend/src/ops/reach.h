// Which values a block format with a quantiser can hold.
#pragma once

#include <gg/base.h>

namespace gg {

// Whether a scale reaches all of one block's finite values. If not, `culprit` is the place of one
// that it doesn't.
bool is_within_reach(gg_type format, const float* block, int64_t& culprit);

// The greatest magnitude that a block decodes to.
double largest_value(gg_type format);

}  // namespace gg
