// gg.cpu shares large calls among threads.
#include "engine.h"

#include <algorithm>

#include "cpu/functions.h"
#include "kernels/table.h"
#include "runtime/cache.h"
#include "runtime/kernel_scope.h"
#include "runtime/thread_pool.h"

namespace gg {
namespace {

// A thread's least share of a call. With less, waking it costs about what it saves.
constexpr double kNanosecondsPerThread = 15000;
// Several tasks each let the others make up for a thread that starts late.
constexpr int64_t kTasksPerThread = 4;

int allowed_threads = 1;  // guarded by the GIL

}  // namespace

int thread_count() { return allowed_threads; }

void set_thread_count(int count) { allowed_threads = count; }

Schedule schedule(double nanoseconds, int64_t streamable_bytes) {
    if (nanoseconds < kBriefNanoseconds) return {};
    const double useful =
        std::clamp<double>(nanoseconds / kNanosecondsPerThread, 1, allowed_threads);
    return {static_cast<int>(useful), false, should_stream(streamable_bytes)};
}

void execute(const Schedule& schedule, int64_t units, Callback<int64_t, int64_t, int> body) {
    const auto run = [&](int64_t begin, int64_t end, int worker) {
        const KernelScope scope(schedule.stream);
        body(begin, end, worker);
    };
    if (units == 0) return;
    if (schedule.brief) return run(0, units, 0);
    const WithoutGil released;
    if (schedule.threads == 1) return run(0, units, 0);
    const int64_t tasks = std::min(units, schedule.threads * kTasksPerThread);
    const auto start = [&](int64_t task) {
        return units / tasks * task + std::min(task, units % tasks);
    };
    parallel_for(schedule.threads, tasks,
                 [&](int64_t task, int worker) { run(start(task), start(task + 1), worker); });
}

}  // namespace gg
