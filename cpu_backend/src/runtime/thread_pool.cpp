#include "runtime/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <new>
#include <thread>

#ifndef _WIN32
#include <pthread.h>
#endif

namespace gg {
namespace {

void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

// Returns whether `ready` came true in time.
template <class Ready>
bool spin_until(Ready ready) {
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    do {
        for (int i = 0; i < 32; i++) {
            if (ready()) return true;
            relax();
        }
    } while (std::chrono::steady_clock::now() < deadline);
    return false;
}

// A job offers seats, and a worker that takes one shares the tasks. The caller withdraws the free
// seats when it runs out of tasks, so it never waits for a worker that is slow to wake.
class Pool {
public:
    // Returns false, having done nothing, if another caller has the pool.
    bool try_run(int threads, int64_t count, TaskFunction function, const void* context) {
        if (busy_.exchange(true)) return false;
        const int seats = start_workers(threads - 1);
        function_ = function;
        context_ = context;
        count_ = count;
        next_task_ = 0;
        finished_ = 0;
        free_seats_ = seats;
        wake(seats);

        work(0);
        const int taken = seats - free_seats_.exchange(0);
        const auto all_finished = [&] { return finished_ == taken; };
        while (!spin_until(all_finished)) std::this_thread::yield();
        busy_ = false;
        return true;
    }

private:
    // Returns how many of them there are, which is fewer if the system refuses a thread.
    int start_workers(int wanted) {
        try {
            for (; workers_ < wanted; workers_++) std::thread([this] { serve(); }).detach();
        } catch (const std::exception&) {
            return workers_;
        }
        return wanted;
    }

    void wake(int seats) {
        const int asleep = sleepers_;
        const int needed = std::min(asleep, seats - (workers_ - asleep));
        if (needed <= 0) return;
        // Waits out a worker that has counted itself but isn't asleep yet.
        std::unique_lock<std::mutex>(mutex_).unlock();
        for (int i = 0; i < needed; i++) work_offered_.notify_one();
    }

    void work(int worker) {
        for (int64_t task = next_task_++; task < count_; task = next_task_++) {
            function_(context_, task, worker);
        }
    }

    [[noreturn]] void serve() {
        const auto offered = [&] { return free_seats_ > 0; };
        for (;;) {
            if (!spin_until(offered)) {
                std::unique_lock<std::mutex> lock(mutex_);
                sleepers_++;
                if (!offered()) work_offered_.wait(lock);
                sleepers_--;
            }
            int seat = free_seats_;
            if (seat > 0 && free_seats_.compare_exchange_strong(seat, seat - 1)) {
                work(seat);
                finished_++;
            }
        }
    }

    std::atomic<bool> busy_{false};
    int workers_ = 0;
    TaskFunction function_ = nullptr;
    const void* context_ = nullptr;
    int64_t count_ = 0;
    std::atomic<int64_t> next_task_{0};
    std::atomic<int> free_seats_{0};
    std::atomic<int> finished_{0};
    std::atomic<int> sleepers_{0};
    std::mutex mutex_;
    std::condition_variable work_offered_;
};

// Never destroyed, since workers may outlive main. A forked child has none of them, and starts
// anew.
alignas(Pool) char pool_storage[sizeof(Pool)];

Pool* start_pool() noexcept {
#ifndef _WIN32
    pthread_atfork(nullptr, nullptr, [] { new (pool_storage) Pool; });
#endif
    return new (pool_storage) Pool;
}

Pool* const pool = start_pool();

}  // namespace

void run_tasks(int threads, int64_t count, TaskFunction function, const void* context) {
    const auto useful = static_cast<int>(std::min<int64_t>(threads, count));
    if (useful > 1 && pool->try_run(useful, count, function, context)) return;
    for (int64_t task = 0; task < count; task++) function(context, task, 0);
}

}  // namespace gg
