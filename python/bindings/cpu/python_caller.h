// Python as an operator's caller: whose threads a call gets, the GIL, and Ctrl-C.
#pragma once

#include <atomic>

#include "ops/caller.h"
#include "python_api.h"

namespace gg {

inline int thread_count = 1;  // guarded by the GIL

enum class Threads : uint8_t {
    kPool,
    kLent,
    kAlone,  // for gg's own Python threads, which already take one core each
};
inline thread_local Threads threads_in_use = Threads::kPool;

class PythonCaller final : public Caller {
public:
    PythonCaller() : Caller(thread_count) {
        const Threads source = threads_in_use;
        if (source == Threads::kAlone) threads = 1;
        if (source == Threads::kLent) use_team();
    }

    void before_long_work() override { gil_.release(); }
    bool interrupted() override;

    // Takes the GIL back, and passes on what a signal's handler raised.
    void finish() {
        gil_.acquire();
        if (raised_.load(std::memory_order_relaxed)) throw PythonError{};
    }

private:
    void use_team();

    Gil gil_;
    std::chrono::steady_clock::time_point next_check_;
    std::atomic<bool> raised_{false};
};

}  // namespace gg
