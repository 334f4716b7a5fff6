#include "support/report.h"

#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>

namespace gg::test {
namespace {

constexpr int64_t kMostFailuresShown = 20;

const Case* current_case = nullptr;
int64_t case_count = 0;
int64_t failure_count = 0;

// Not safe in every signal, but these come from a kernel, which holds no lock.
void on_crash(int signal) {
    failure_count = 0;
    fail(signal == SIGILL ? "an instruction that this CPU lacks" : "an access outside the arrays");
    std::_Exit(EXIT_FAILURE);
}

}  // namespace

std::string text(const char* format, ...) {
    char buffer[512];
    va_list arguments;
    va_start(arguments, format);
    std::vsnprintf(buffer, sizeof buffer, format, arguments);
    va_end(arguments);
    return buffer;
}

Case::Case(std::function<std::string()> describe)
    : describe_(std::move(describe)), outer_(current_case) {
    current_case = this;
    ++case_count;
}

Case::~Case() { current_case = outer_; }

std::string Case::path() const { return (outer_ ? outer_->path() + ", " : "") + describe_(); }

void fail(const std::string& message) {
    if (++failure_count > kMostFailuresShown) return;
    const std::string where = current_case ? current_case->path() + ": " : "";
    std::printf("FAILED %s%s\n", where.c_str(), message.c_str());
    std::fflush(stdout);
}

void report_crashes() {
    std::signal(SIGSEGV, on_crash);
    std::signal(SIGILL, on_crash);
}

int64_t cases_run() { return case_count; }
int64_t failures() { return failure_count; }

}  // namespace gg::test
