// Python as an operator's caller: whose threads a call gets, the GIL, and Ctrl-C.
#pragma once

#include <atomic>

#include "ops/caller.h"
#include "python_api.h"

namespace gg {

inline int thread_count = 1;  // guarded by the GIL

class PythonCaller final : public Caller {
public:
    PythonCaller();

    void before_long_work() override { gil_.release(); }
    bool interrupted() override;

    // Takes the GIL back, and passes on what a signal's handler raised.
    void finish() {
        gil_.acquire();
        if (raised_) throw PythonError{};
    }

private:
    Gil gil_;
    std::chrono::steady_clock::time_point next_check_;
    std::atomic<bool> raised_{false};
};

}  // namespace gg
