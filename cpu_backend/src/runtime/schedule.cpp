#include "runtime/schedule.h"

#include <atomic>
#include <chrono>
#include <thread>

#include "runtime/cache.h"
#include "runtime/kernel_scope.h"
#include "runtime/seats.h"
#include "runtime/thread_pool.h"

namespace gg {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double kBriefNanoseconds = 4000;
// A thread's least share of a call. With less, moving the data costs what the thread saves.
constexpr double kNanosecondsPerThread = 15000;
// Waking sleepers takes the caller about 10 us, which only a long call repays, or a run of calls.
constexpr double kNanosecondsToWake = 150000;
// Several tasks each let the others make up for a thread that starts late or runs slowly.
constexpr double kLeastTasksEach = 4;
constexpr double kManyTasksEach = 32;
constexpr double kLeastTaskNanoseconds = 10000;  // for more than the least number
// An interruption is noticed between tasks, and an estimate may be a hundred times too low.
constexpr double kMostTaskNanoseconds = 250000;
constexpr double kMostTasksEach = 1 << 20;
static_assert(kMostTasksEach * kMaxThreads <= Seats::kMostTasks);

std::atomic<Clock::rep> last_call_ended{0};

Clock::rep now() { return Clock::now().time_since_epoch().count(); }

int useful_threads(double nanoseconds, const Caller& caller) {
    const auto shares = static_cast<int>(
        std::clamp<double>(nanoseconds / kNanosecondsPerThread, 1, caller.threads));
    // A host's threads are kept awake by its own work.
    if (shares == 1 || nanoseconds >= kNanosecondsToWake || caller.executor) return shares;
    const Clock::duration idle(now() - last_call_ended.load(std::memory_order_relaxed));
    return idle < kSpinTime ? shares : 1;
}

int64_t tasks_for(int64_t units, int workers, double nanoseconds) {
    const double share = nanoseconds / workers;
    const double balanced =
        workers == 1 ? 1
                     : std::clamp(share / kLeastTaskNanoseconds, kLeastTasksEach, kManyTasksEach);
    const double each = std::clamp(share / kMostTaskNanoseconds, balanced, kMostTasksEach);
    return std::min(units, workers * static_cast<int64_t>(each));
}

// Equal parts of the units, as tasks.
class Parts final : public Job {
public:
    Parts(Caller& caller, int64_t units, int workers, double nanoseconds, int64_t scratch_bytes,
          bool stream, Schedule::Body body)
        : caller_(caller),
          units_(units),
          tasks_(tasks_for(units, workers, nanoseconds)),
          are_long_(nanoseconds > 4 * kMostTaskNanoseconds * static_cast<double>(tasks_)),
          stream_(stream),
          body_(body),
          seats_(workers, tasks_, round_up(scratch_bytes, kCacheLine)) {}

    bool step(int worker) override {
        const int64_t task = caller_.interrupted() ? Seats::kNoTask : seats_.take_task(worker);
        if (task == Seats::kNoTask) {
            // Only the calling thread can notice an interruption, so it keeps watch to the end.
            while (are_long_ && worker == 0 && finished_ < tasks_ && !caller_.interrupted()) {
                std::this_thread::yield();
            }
            return false;
        }
        const Range part = part_of(units_, tasks_, task);
        const KernelScope scope(stream_);
        body_(part.first, part.end(), seats_.scratch(worker));
        if (are_long_) finished_++;
        return true;
    }

private:
    Caller& caller_;
    int64_t units_;
    int64_t tasks_;
    bool are_long_;
    bool stream_;
    Schedule::Body body_;
    Seats seats_;
    std::atomic<int64_t> finished_{0};
};

}  // namespace

Schedule::Schedule(Caller& caller, double nanoseconds, int64_t streamable_bytes)
    : caller_(caller), nanoseconds_(nanoseconds) {
    if (nanoseconds < kBriefNanoseconds) return;
    threads = useful_threads(nanoseconds, caller);
    brief = false;
    stream = should_stream(streamable_bytes);
}

void Schedule::run(int64_t units, int64_t scratch_bytes, Body body) const {
    if (units == 0) return;
    if (brief) {
        const ScratchMemory scratch(round_up(scratch_bytes, kCacheLine));
        const KernelScope scope(stream);
        return body(0, units, scratch.data());
    }
    const auto workers = static_cast<int>(std::min<int64_t>(threads, units));
    Parts parts(caller_, units, workers, nanoseconds_, scratch_bytes, stream, body);
    caller_.before_long_work();
    if (workers == 1) {
        while (parts.step(0)) continue;
    } else {
        (caller_.executor ? *caller_.executor : thread_pool()).run(workers, parts);
    }
    if (caller_.threads > 1) last_call_ended.store(now(), std::memory_order_relaxed);
    if (caller_.interrupted()) throw Interruption{};
}

}  // namespace gg
