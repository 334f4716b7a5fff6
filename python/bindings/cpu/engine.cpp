// gg.cpu shares large calls among threads.
#include "engine.h"

#include <algorithm>
#include <chrono>

#include "cpu/functions.h"
#include "kernels/table.h"
#include "runtime/cache.h"
#include "runtime/kernel_scope.h"
#include "runtime/thread_pool.h"

namespace gg {
namespace {

// A thread's least share of a call. With less, moving the data costs what the thread saves.
constexpr double kNanosecondsPerThread = 15000;
// Waking sleepers takes the caller about 10 us, which only a long call repays, or a run of calls.
constexpr double kNanosecondsToWake = 150000;
// Several tasks each let the others make up for a thread that starts late or runs slowly.
constexpr int64_t kTasksPerThread = 4;

// Guarded by the GIL.
int allowed_threads = 1;
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it is a constant
std::chrono::steady_clock::time_point last_call_ended;

int useful_threads(double nanoseconds) {
    const auto shares = static_cast<int>(
        std::clamp<double>(nanoseconds / kNanosecondsPerThread, 1, allowed_threads));
    if (shares == 1 || nanoseconds >= kNanosecondsToWake) return shares;
    return std::chrono::steady_clock::now() - last_call_ended < kSpinTime ? shares : 1;
}

void share_out(int threads, int64_t units, Callback<int64_t, int64_t, int> run) {
    const int64_t least = threads * kTasksPerThread;
    const int64_t tasks =
        threads == 1 ? 1 : std::min(units, std::clamp(units / 32, least, 4 * least));
    const auto start = [&](int64_t task) {
        return units / tasks * task + std::min(task, units % tasks);
    };
    const WithoutGil released;
    parallel_for(threads, tasks,
                 [&](int64_t task, int worker) { run(start(task), start(task + 1), worker); });
}

}  // namespace

int thread_count() { return allowed_threads; }

void set_thread_count(int count) { allowed_threads = count; }

Schedule schedule(double nanoseconds, int64_t streamable_bytes) {
    if (nanoseconds < kBriefNanoseconds) return {};
    return {useful_threads(nanoseconds), false, should_stream(streamable_bytes)};
}

void execute(const Schedule& schedule, int64_t units, Callback<int64_t, int64_t, int> body) {
    const auto run = [&](int64_t begin, int64_t end, int worker) {
        const KernelScope scope(schedule.stream);
        body(begin, end, worker);
    };
    if (units == 0) return;
    if (schedule.brief) return run(0, units, 0);
    share_out(schedule.threads, units, run);
    last_call_ended = std::chrono::steady_clock::now();
}

}  // namespace gg
