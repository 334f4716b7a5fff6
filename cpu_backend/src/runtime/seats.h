// What each worker of a call has to itself: its share of the tasks, and its scratch.
#pragma once

#include <atomic>
#include <deque>

#include "array/view.h"
#include "runtime/scratch.h"

namespace gg {

// They are kept from call to call, so that a worker finds its scratch in its own cache.
class Seats {
public:
    static constexpr int64_t kNoTask = -1;
    static constexpr int64_t kMostTasks = INT32_MAX;

    // Worker w's share is the w-th contiguous range of the tasks. Throws std::bad_alloc.
    Seats(int workers, int64_t tasks, int64_t scratch_bytes);
    ~Seats();
    Seats(const Seats&) = delete;
    Seats& operator=(const Seats&) = delete;

    char* scratch(int worker) const { return (*seats_)[worker].scratch.data(); }

    // The first that is left of its own share, or else the last of another's, or kNoTask.
    int64_t take_task(int worker);

    static void release_kept();

private:
    struct alignas(8) Share {
        int32_t first;
        int32_t end;
    };
    struct alignas(kCacheLine) Seat {
        std::atomic<Share> share = {};
        int victim = 0;  // how many seats further on it last found a task
        int64_t scratch_bytes = 0;
        ScratchMemory scratch;
    };
    using List = std::deque<Seat>;

    static std::atomic<List*> kept;
    std::unique_ptr<List> seats_;
    int workers_;
    bool oversized_;
    std::atomic<bool> all_taken_{false};
};

}  // namespace gg
