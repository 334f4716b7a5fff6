#pragma once

#include <thread>
#include <vector>

#include "api/threads.h"

namespace gg::test {

// A host that starts new threads each time, and keeps every third worker away.
struct FickleHost final : Executor {
    void run(int workers, Job& job) override {
        std::vector<std::thread> threads;
        for (int worker = 1; worker < workers; ++worker) {
            if (worker % 3 == 0) continue;
            threads.emplace_back([&job, worker] {
                while (job.step(worker)) continue;
            });
        }
        while (job.step(0)) continue;
        for (std::thread& thread : threads) thread.join();
        ++runs;
    }
    int runs = 0;
};

}  // namespace gg::test
