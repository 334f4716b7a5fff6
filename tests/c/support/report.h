// Counts checks, and says which case failed or crashed.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace gg::test {

// __printf__ in mingw means the system's old one, which doesn't know %a.
#ifdef __MINGW32__
#define GG_TEST_PRINTF(first) [[gnu::format(gnu_printf, first, (first) + 1)]]
#else
#define GG_TEST_PRINTF(first) [[gnu::format(printf, first, (first) + 1)]]
#endif

GG_TEST_PRINTF(1) std::string text(const char* format, ...);

// Names the case that runs while it lives. `describe` is called only after a failure or a crash.
class Case {
public:
    explicit Case(std::function<std::string()> describe);
    explicit Case(const std::string& name) : Case([name] { return name; }) {}
    Case(const Case&) = delete;
    Case& operator=(const Case&) = delete;
    ~Case();

    std::string path() const;

private:
    std::function<std::string()> describe_;
    const Case* outer_;
};

void fail(const std::string& message);
void report_crashes();
int64_t cases_run();
int64_t failures();

#define GG_EXPECT(condition) \
    ((condition) ? void() : fail(text("%s:%d: expected %s", __FILE__, __LINE__, #condition)))

}  // namespace gg::test
