// Where a call's threads come from: gg's own pool, or a host that lends its own.
#pragma once

namespace gg {

// Tasks that any one worker can finish alone.
class Job {
public:
    // Runs one task, or returns false if none is left to start. It doesn't throw.
    virtual bool step(int worker) = 0;

protected:
    ~Job() = default;
};

class Executor {
public:
    // The calling thread is worker 0, and steps until no task is left. Workers 1 to `workers` - 1
    // are other threads, one each and at best the same ones every time. They may come late, leave
    // early or stay away. This returns when every step has ended.
    virtual void run(int workers, Job& job) = 0;

protected:
    ~Executor() = default;
};

}  // namespace gg
