// What an operator needs from whoever calls it, in C or in Python.
#pragma once

#include "array/view.h"

namespace gg {

constexpr int kMaxThreads = 1024;

class Executor;

// Thrown out of an operator whose caller has been interrupted.
struct Interruption {};

class Caller {
public:
    explicit Caller(int most_threads, Executor* lent = nullptr)
        : threads(most_threads), executor(lent) {}
    Caller(const Caller&) = delete;
    Caller& operator=(const Caller&) = delete;

    // Python lets go of the GIL here. It may be called again.
    virtual void before_long_work() {}
    // Whether to give up, as after Ctrl-C. Any thread may ask during long work, every few
    // microseconds at most. Once true, it stays so.
    virtual bool interrupted() { return false; }

    int threads;
    Executor* executor;  // null for the pool
    std::string error;   // after a failure: the argument, the cause and the way out

protected:
    ~Caller() = default;
};

// What an operator asks for to get an array of int64.
constexpr gg_type kIndexType = GG_TYPE_INVALID;

// An operator checks its inputs' types and shapes, asks for its outputs, and only then looks at
// where the inputs lie: the caller may just have moved one that an output overlaps.
class Output {
public:
    // A new array has the memory order of `like`, if that has its shape. This may throw.
    virtual const View& make(gg_type type, Shape shape, const View* like = nullptr) = 0;

protected:
    ~Output() = default;
};

}  // namespace gg
