// How much of the machine a call gets, and running its work there.
#pragma once

#include "array/callback.h"
#include "ops/caller.h"

namespace gg {

// The nanoseconds that it takes to move bytes that are in the second cache.
constexpr double moving(int64_t bytes) { return static_cast<double>(bytes) / 64; }

class Schedule {
public:
    using Body = Callback<int64_t, int64_t, char*>;

    // `nanoseconds` is a rough time on one core. `streamable_bytes` is all the memory that the call
    // touches, or 0 if it works in place.
    Schedule(Caller& caller, double nanoseconds, int64_t streamable_bytes = 0);

    // Covers [0, units) with calls of body(begin, end, scratch), in order if there is one thread.
    // Thread w starts on the w-th contiguous range, and then helps the others from the ends of
    // theirs. Each has its own scratch, aligned to a cache line. The body may run kernels, and must
    // not throw. If the caller is interrupted, this leaves units out and throws; a unit that may
    // take over 50 ms asks the caller itself.
    void run(int64_t units, int64_t scratch_bytes, Body body) const;

    // The same for a Walk or for RowPieces.
    template <class Work, class Function>
    void run(const Work& work, const Function& kernel) const {
        run(work.units(), work.scratch_bytes(), [&](int64_t begin, int64_t end, char* scratch) {
            work.run(begin, end, scratch, kernel);
        });
    }

    int threads = 1;
    bool brief = true;    // so brief that releasing Python's GIL would be a noticeable part
    bool stream = false;  // write past the cache

private:
    Caller& caller_;
    double nanoseconds_;
};

}  // namespace gg
