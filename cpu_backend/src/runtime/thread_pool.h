// One pool of sleeping workers for the process. Nothing starts until a call needs it.
#pragma once

#include <chrono>

#include "ops/executor.h"

namespace gg {

// How long an idle worker stays awake. A model calls again sooner than this.
constexpr auto kSpinTime = std::chrono::microseconds(200);

// Callers at the same time share its workers. Safe in a forked child.
Executor& thread_pool();

}  // namespace gg
