// Walks the 2^32 float32 bit patterns on every core and every instruction set that the CPU has.
#pragma once

#include <atomic>
#include <thread>
#include <vector>

#include "dispatch/dispatch.h"
#include "kernels/cast/table.h"
#include "ops/caller.h"

namespace gg::test {

constexpr int64_t kChunkValues = 4096;
constexpr int64_t kChunks = (int64_t{1} << 32) / kChunkValues;

inline int core_count() {
    const unsigned cores = std::thread::hardware_concurrency();
    return cores == 0 ? 1 : static_cast<int>(cores < kMaxThreads ? cores : kMaxThreads);
}

// Calls body(task, worker) for each task, on every core.
template <class Body>
void parallel_for(int threads, int64_t count, const Body& body) {
    std::atomic<int64_t> next{0};
    std::vector<std::thread> workers;
    for (int worker = 0; worker < threads; ++worker) {
        workers.emplace_back([&, worker] {
            for (int64_t task = next++; task < count; task = next++) body(task, worker);
        });
    }
    for (std::thread& worker : workers) worker.join();
}

// The choice of instruction set is the whole process's, so threads go through the tables instead.
inline std::vector<const Kernels*> available_kernels() {
    std::vector<const Kernels*> tables;
    for (int64_t i = 0; gg_cpu_available_isa(i); ++i) {
        gg_cpu_set_isa(gg_cpu_available_isa(i));
        tables.push_back(gg_cpu_internal_kernels());
    }
    return tables;
}

}  // namespace gg::test
