#include "cpu/openmp_team.h"
#include "cpu/run.h"

#ifndef _WIN32
#include <pthread.h>
#endif

namespace gg {
namespace {

// A look at the signals takes the GIL, for which a busy Python thread makes us wait 5 ms.
constexpr auto kTimeBetweenChecks = std::chrono::milliseconds(60);

enum class Threads : uint8_t {
    kPool,
    kLent,
    kAlone,  // for gg's own Python threads, which already take one core each
};
thread_local Threads threads_in_use = Threads::kPool;

void choose(Threads threads) {
    any_thread_has_chosen = true;
    threads_in_use = threads;
}

OpenMpTeam team;
int forks = 0;  // after one, the team's threads are gone, and libgomp would wait for them
unsigned long main_thread = 0;  // the one on which Python handles signals

constexpr Signature kLendOpenMp = R"(_lend_openmp($module, parallel, max_threads, thread_number, /)
--

Take the addresses of GOMP_parallel, omp_get_max_threads and omp_get_thread_num.
)";

template <class Function>
Function* function_at(PyObject* address) {
    void* pointer = PyLong_AsVoidPtr(address);
    if (PyErr_Occurred()) throw PythonError{};
    if (pointer == nullptr) fail(PyExc_ValueError, "_lend_openmp: an address is null");
    return reinterpret_cast<Function*>(pointer);
}

Ref lend_openmp(const Call& call) {
    team.max_threads = function_at<int()>(call[1]);
    team.thread_number = function_at<int()>(call[2]);
    team.parallel = function_at<std::remove_pointer_t<decltype(team.parallel)>>(call[0]);
    return Ref::share(Py_None);
}

constexpr Signature kUseLentThreads = R"(_use_lent_threads($module, on, /)
--

Whether this thread's calls run on OpenMP's team, and use its count. Returns the old setting.
)";

Ref use_lent_threads(const Call& call) {
    const bool on = flag_option(call[0]);
    if (on && team.parallel == nullptr) {
        fail(PyExc_RuntimeError, "_use_lent_threads: nothing is lent; call _lend_openmp first");
    }
    const bool was_on = threads_in_use == Threads::kLent;
    if (threads_in_use != Threads::kAlone) choose(on ? Threads::kLent : Threads::kPool);
    return Ref(PyBool_FromLong(was_on));
}

constexpr Signature kWorkAlone = R"(_work_alone($module, /)
--

From now on, this thread's calls use no other.
)";

Ref work_alone(const Call& /*call*/) {
    choose(Threads::kAlone);
    return Ref::share(Py_None);
}

const Part kPart([](PyObject* module) {
    const Ref threading(PyImport_ImportModule("threading"));
    const Ref main(PyObject_CallMethod(threading.get(), "main_thread", nullptr));
    main_thread = PyLong_AsUnsignedLong(Ref(PyObject_GetAttrString(main.get(), "ident")).get());
#ifndef _WIN32
    pthread_atfork(nullptr, nullptr, [] {
        forks++;
        main_thread = PyThread_get_thread_ident();
    });
#endif
    define<kLendOpenMp, lend_openmp>(module);
    define<kUseLentThreads, use_lent_threads>(module);
    define<kWorkAlone, work_alone>(module);
});

}  // namespace

void PythonCaller::follow_choice() {
    if (threads_in_use == Threads::kAlone) threads = 1;
    if (threads_in_use != Threads::kLent) return;
    threads = std::clamp(team.max_threads(), 1, kMaxThreads);
    if (forks == 0) executor = &team;
}

bool PythonCaller::interrupted() {
    if (raised_ || PyThread_get_thread_ident() != main_thread) return raised_;
    using Clock = std::chrono::steady_clock;
    const Clock::time_point now = Clock::now();
    if (next_check_ == Clock::time_point()) next_check_ = now + kTimeBetweenChecks;
    if (now < next_check_) return false;
    gil_.acquire();
    const int forks_before = forks;
    if (PyErr_CheckSignals() == 0 && forks != forks_before) {
        PyErr_SetString(
            PyExc_RuntimeError,
            "gg.cpu: a signal's handler forked during this call, which only the parent can finish");
    }
    raised_ = PyErr_Occurred() != nullptr;
    gil_.release();
    next_check_ = Clock::now() + kTimeBetweenChecks;
    return raised_;
}

}  // namespace gg
