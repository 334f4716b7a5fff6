// Stresses the thread pool, and calls the C interface from many threads. Meant for TSan.

#include <gg/cpu.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

#include "array/rows.h"
#include "runtime/schedule.h"
#include "support/fickle_host.h"
#include "support/random.h"

#ifndef _WIN32
#include <sys/wait.h>
#include <unistd.h>
#endif

namespace gg::test {
namespace {

void require(bool condition, const char* promise) {
    if (condition) return;
    std::fprintf(stderr, "FAILED: %s\n", promise);
    std::_Exit(EXIT_FAILURE);
}

template <class Body>
void on_threads(int count, const Body& body) {
    std::vector<std::thread> threads;
    for (int i = 0; i < count; ++i) threads.emplace_back(body, i);
    for (std::thread& thread : threads) thread.join();
}

template <class Ready>
void wait_until(const Ready& ready, const char* promise) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
    for (; !ready(); std::this_thread::yield()) {
        require(std::chrono::steady_clock::now() < deadline, promise);
    }
}

struct TestCaller final : Caller {
    using Caller::Caller;
    bool interrupted() override { return stopped; }
    std::atomic<bool> stopped{false};
};

constexpr double kLongWork = 1e9;  // so that it gets every thread, and each unit is a task

void run_units(int threads, int64_t count, Schedule::Body body) {
    TestCaller caller(threads);
    Schedule(caller, kLongWork).run(count, 0, body);
}

// Counters and scratch are plain, so that TSan sees any missing order among caller and tasks.
void run_job(int threads, int64_t count, Executor* executor = nullptr) {
    std::vector<int> runs(count);
    const int64_t bytes = count % 7 == 0 ? 3 << 20 : 1 + 100 * count;
    TestCaller caller(threads, executor);
    const Schedule plan(caller, count % 2 == 0 ? kLongWork : 2e4 * threads + 2e5);
    plan.run(count, bytes, [&](int64_t begin, int64_t end, char* scratch) {
        require(0 <= begin && begin < end && end <= count, "a range lies within the units");
        require(reinterpret_cast<uintptr_t>(scratch) % kCacheLine == 0, "scratch is aligned");
        scratch[0] = scratch[bytes - 1] = char(begin);
        for (int64_t unit = begin; unit < end; ++unit) ++runs[unit];
        if (begin % 16 == 0) std::this_thread::yield();
        require(scratch[0] == char(begin), "no two tasks share scratch at one time");
    });
    require(std::count(runs.begin(), runs.end(), 1) == count, "each unit runs once");
}

void run_random_jobs(int seed, int jobs, Executor* executor = nullptr) {
    Random random(seed);
    for (int job = 0; job < jobs; ++job) {
        run_job(1 + int(random.below(6)), random.below(40), executor);
        // Now and then, long enough for the workers to go to sleep.
        if (job % 64 == 63) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
}

// Each thread's first task waits for all the others, so a pool that left one asleep would never
// finish. Returns who ran the first unit of each range.
std::vector<std::thread::id> require_tasks_to_overlap(int threads) {
    constexpr int kEach = 3;
    std::vector<std::thread::id> starters(threads);
    std::atomic<int> started{0};
    run_units(threads, int64_t{threads} * kEach, [&](int64_t unit, int64_t, char*) {
        if (started == threads) return;
        require(unit % kEach == 0, "a thread starts on the first unit of a range");
        starters[unit / kEach] = std::this_thread::get_id();
        ++started;
        wait_until([&] { return started == threads; }, "tasks run at the same time");
    });
    return starters;
}

void keep_ranges_stable(int threads) {
    const auto first = require_tasks_to_overlap(threads);
    require(first[0] == std::this_thread::get_id(), "the caller has the first range");
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    require(require_tasks_to_overlap(threads) == first, "a range goes to the same thread again");
}

void steal_from_a_stuck_thread() {
    std::atomic<int> done{0};
    run_units(2, 20, [&](int64_t unit, int64_t, char*) {
        if (unit == 0) wait_until([&] { return done == 19; }, "the rest of a range is stolen");
        ++done;
    });
}

// The first caller has invited every worker, and has work for as long as the second needs help.
void share_the_pool(int threads) {
    std::atomic<bool> started{false};
    TestCaller first(threads);
    std::thread second([&] {
        wait_until([&] { return started.load(); }, "the first caller starts");
        std::atomic<int> come{0};
        run_units(threads, threads, [&](int64_t, int64_t, char*) {
            ++come;
            wait_until([&] { return come >= threads / 2; }, "a second caller gets half the pool");
        });
        first.stopped = true;
    });
    try {
        Schedule(first, 1e15).run(1 << 30, 0, [&](int64_t, int64_t, char*) {
            started = true;
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
        });
        require(false, "an interrupted call throws");
    } catch (const Interruption&) {
        second.join();
    }
}

// The first calls choose the instruction set and build gelu's table.
void race_first_calls() {
    on_threads(8, [](int thread) {
        const std::vector<float> ones(20 * 20, 1);
        std::vector<float> y(ones.size());
        for (int turn = 0; turn < 20; ++turn) {
            gg_cpu_gelu_table_f32(ones.data(), y.data(), 400);
            require(std::fabs(y.back() - 0.8412F) < 1e-3F, "gelu_table(1) is 0.8412");
            gg_cpu_linear(ones.data(), ones.data(), GG_TYPE_F32, GG_WEIGHT_NK, nullptr, GG_TYPE_F32,
                          y.data(), 20, 20, 20);
            require(std::count(y.begin(), y.end(), 20.0F) == 400, "threads don't share scratch");
            if (thread == 0) gg_cpu_set_isa(turn % 2 == 0 ? "scalar" : gg_cpu_available_isa(0));
        }
    });
}

// Small integers, whose sums are exact in any order.
void multiply_on_two_threads(gg_weight_layout layout, int64_t m) {
    constexpr int64_t kN = 700, kK = 900;
    Random random(m);
    std::vector<float> x(m * kK), weight(kN * kK), y(m * kN);
    for (float& value : x) value = float(random.below(9) - 4);
    for (float& value : weight) value = float(random.below(9) - 4);
    require(gg_cpu_set_threads(2) == GG_OK, "two threads are allowed");
    require(gg_cpu_linear(x.data(), weight.data(), GG_TYPE_F32, layout, nullptr, GG_TYPE_F32,
                          y.data(), m, kN, kK) == GG_OK,
            "linear works on two threads");
    for (int64_t i = 0; i < m * kN; i += 7) {
        float sum = 0;
        for (int64_t d = 0; d < kK; ++d) {
            sum += x[i / kN * kK + d] *
                   weight[layout == GG_WEIGHT_NK ? i % kN * kK + d : d * kN + i % kN];
        }
        require(y[i] == sum, "two threads give the product");
    }
}

void share_calls() {
    for (const int64_t n : {0, -1, 1025})
        require(gg_cpu_set_threads(n) == GG_ERROR_ARGUMENT, "a bad count is refused");
    on_threads(3, [](int thread) {
        for (const int64_t m : {1, 5, 24}) multiply_on_two_threads(gg_weight_layout(thread % 2), m);
    });
}

// The bytes of several operators' results, whose work is cut in different ways.
std::vector<float> results_on(int threads, Executor* executor) {
    constexpr int64_t kRows = 48, kWidth = 1024, kCount = kRows * kWidth, kKeys = 192;
    Random random(1);
    std::vector<float> x(kKeys * kWidth), y(3 * kCount + kRows * kKeys);
    for (float& value : x) value = float(random.below(2001) - 1000) / 997;
    gg_cpu_internal_set_executor(executor);
    gg_cpu_set_threads(threads);
    gg_cpu_gelu_f32(x.data(), y.data(), kCount);
    const gg_status quantized = gg_cpu_quantize(x.data(), GG_TYPE_F32, kKeys, kWidth, 4 * kWidth,
                                                nullptr, &y[kCount], GG_TYPE_Q4_0, nullptr);
    const gg_status multiplied =
        gg_cpu_linear(x.data(), x.data(), GG_TYPE_F32, GG_WEIGHT_NK, nullptr, GG_TYPE_F32,
                      &y[3 * kCount], kRows, kKeys, kWidth);
    require(quantized == GG_OK && multiplied == GG_OK, "the operators run");
    gg_cpu_set_threads(1);
    gg_cpu_internal_set_executor(nullptr);
    return y;
}

void give_one_result() {
    const std::vector<float> alone = results_on(1, nullptr);
    FickleHost host;
    for (const int threads : {2, 3, 7, 16, 64}) {
        for (Executor* executor : std::initializer_list<Executor*>{nullptr, &host}) {
            const std::vector<float> y = results_on(threads, executor);
            require(std::memcmp(y.data(), alone.data(), 4 * y.size()) == 0,
                    "results don't depend on the threads");
        }
    }
    require(host.runs >= 10, "a lent executor is used");
}

#ifndef _WIN32
void fork_while_busy() {
    std::atomic<bool> done{false};
    std::thread other([&] {
        while (!done) run_job(3, 30);
    });
    for (int turn = 0; turn < 20; ++turn) {
        const pid_t child = fork();
        require(child >= 0, "fork works");
        if (child == 0) {
            alarm(120);
            run_job(4, 100);
            require_tasks_to_overlap(2);
            std::_Exit(EXIT_SUCCESS);
        }
        int status = -1;
        require(waitpid(child, &status, 0) == child && status == 0, "a forked child has a pool");
    }
    done = true;
    other.join();
}
#endif

}  // namespace
}  // namespace gg::test

// With --fork, also in forked children, where sanitizers can't start threads.
int main([[maybe_unused]] int argc, char**) {
    using namespace gg::test;
    race_first_calls();
    share_calls();
    run_random_jobs(0, 2000);
    FickleHost host;
    run_random_jobs(1, 100, &host);
    for (const int threads : {2, 5, 3, 64}) keep_ranges_stable(threads);
    steal_from_a_stuck_thread();
    share_the_pool(64);
    on_threads(4, [](int thread) { run_random_jobs(thread, 500); });
    on_threads(24, [](int thread) { run_random_jobs(thread, 30); });
    run_units(3, 20, [](int64_t, int64_t, char*) { run_job(3, 20); });
    give_one_result();
    run_job(64, 1000);
#ifndef _WIN32
    if (argc > 1) fork_while_busy();
#endif
    std::puts("the pool kept its promises");
}
