// The floating-point environments that a caller may have set.
#pragma once

#include <functional>

namespace gg::test {

// Runs `call` under flush-to-zero and under each directed rounding, checks that it leaves the mode
// as it was, and then runs `check` in the default environment.
void in_each_float_mode(const std::function<void()>& call, const std::function<void()>& check);

}  // namespace gg::test
