// The threads of an OpenMP library that a host has loaded, as an executor. gg doesn't link it.
#pragma once

#include "ops/executor.h"

namespace gg {

struct OpenMpTeam final : Executor {
    void (*parallel)(void (*member)(void*), void* data, unsigned threads, unsigned flags) = nullptr;
    int (*max_threads)() = nullptr;
    int (*thread_number)() = nullptr;

    void run(int workers, Job& job) override {
        auto member = [&] {
            const int worker = thread_number();
            while (worker < workers && job.step(worker)) continue;
        };
        // Always the whole team: libgomp ends the threads that a smaller one leaves out. Inside a
        // parallel region, the team is the calling thread alone.
        parallel([](void* data) { (*static_cast<decltype(member)*>(data))(); }, &member, 0, 0);
    }
};

}  // namespace gg
