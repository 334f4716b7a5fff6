// Python as an operator's caller: whose threads a call gets, the GIL, and Ctrl-C.
#pragma once

#include <atomic>

#include "ops/caller.h"
#include "python_api.h"

namespace gg {

// Both are guarded by the GIL. The second spares the smallest calls a thread-local look-up.
inline int thread_count = 1;
inline bool any_thread_has_chosen = false;

class PythonCaller final : public Caller {
public:
    PythonCaller() : Caller(thread_count) {
        if (any_thread_has_chosen) follow_choice();
    }

    void before_long_work() override { gil_.release(); }
    bool interrupted() override;

    // Takes the GIL back, and passes on what a signal's handler raised.
    void finish() {
        gil_.acquire();
        if (raised_.load(std::memory_order_relaxed)) throw PythonError{};
    }

private:
    void follow_choice();

    Gil gil_;
    std::chrono::steady_clock::time_point next_check_;
    std::atomic<bool> raised_{false};
};

}  // namespace gg
