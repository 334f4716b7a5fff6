// How the tests lend threads to the C functions. It is not part of the interface.
#pragma once

#include <gg/cpu.h>

#include "ops/executor.h"

// The calling thread's later calls use this, or with null, the pool.
extern "C" GG_CPU_API void gg_cpu_internal_set_executor(gg::Executor* executor);
