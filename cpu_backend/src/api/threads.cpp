#include "api/threads.h"

#include "api/call.h"

namespace {

thread_local struct {
    int threads = 1;
    gg::Executor* executor = nullptr;
} setting;

}  // namespace

gg::CCaller::CCaller() : Caller(setting.threads, setting.executor) {}

gg_status gg_cpu_set_threads(int64_t n) {
    if (n < 1 || n > gg::kMaxThreads) return GG_ERROR_ARGUMENT;
    setting.threads = static_cast<int>(n);
    return GG_OK;
}

void gg_cpu_internal_set_executor(gg::Executor* executor) { setting.executor = executor; }
