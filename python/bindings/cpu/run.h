// Runs one of the backend's operators for Python, and raises what it refuses.
#pragma once

#include "cpu/python_caller.h"
#include "operand.h"
#include "ops/operators.h"

#if __has_include("kernels/table.h") || __has_include("dispatch/dispatch.h") || \
                                                      __has_include("runtime/schedule.h")
#error "the bindings must have only cpu_backend/interface on their include path"
#endif

namespace gg {

// It is set when the module starts.
inline const Operators* operators = nullptr;

[[noreturn]] void raise_refusal(const char* function, gg_status status, const std::string& message);

template <class... Parameters, class... Arguments>
void run(const char* function, Entry<Parameters...> entry, Arguments&&... arguments) {
    PythonCaller caller;
    const gg_status status = entry(caller, arguments...);
    caller.finish();
    if (status != GG_OK) raise_refusal(function, status, caller.error);
}

// A file of bindings adds its functions to the module by defining one of these.
struct Part {
    using Define = void (*)(PyObject* module);

    explicit Part(Define function) noexcept : define(function), next(std::exchange(first, this)) {}

    static inline const Part* first = nullptr;
    Define define;
    const Part* next;
};

}  // namespace gg
