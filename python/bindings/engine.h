// How work is run and results are allocated. gg.base and gg.cpu each link their own answer, and
// share all the rest of the argument handling.
#pragma once

#include <chrono>
#include <thread>

#include "view.h"

namespace gg {

// Below this, releasing the GIL would be a noticeable part of a call.
constexpr double kBriefNanoseconds = 4000;

struct Schedule {
    int threads = 1;
    bool brief = true;    // keep the GIL
    bool stream = false;  // write past the cache
};

// `nanoseconds` is a rough time on one core. `streamable_bytes` is all the memory that the call
// touches, or 0 if it works in place.
Schedule schedule(double nanoseconds, int64_t streamable_bytes = 0);

// Covers [0, units) with calls of body(begin, end, worker), where worker < schedule.threads. The
// body may run kernels, and must neither throw nor touch Python.
void execute(const Schedule& schedule, int64_t units, Callback<int64_t, int64_t, int> body);

// Runs `create`, which makes one array of this size.
void allocating(int64_t bytes, Callback<> create);

// The time that it takes to move bytes that are in the second cache.
constexpr double moving(int64_t bytes) { return static_cast<double>(bytes) / 64; }

class WithoutGil {
public:
    explicit WithoutGil(bool release = true) : state_(release ? PyEval_SaveThread() : nullptr) {}
    ~WithoutGil() {
        try {
            if (state_ != nullptr) PyEval_RestoreThread(state_);
        } catch (...) {
            // At exit, Python before 3.14 ends a daemon thread here by unwinding it, which would
            // drop our references without the GIL. So it waits for the end, as later versions do.
            for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
        }
    }
    WithoutGil(const WithoutGil&) = delete;
    WithoutGil& operator=(const WithoutGil&) = delete;

private:
    PyThreadState* state_;
};

}  // namespace gg
