// The state of the thread around a kernel.
#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#elif !defined(__aarch64__)
#include <cfenv>
#endif

namespace gg {

// While one lives, the thread rounds to nearest, keeps subnormals and traps nothing. Its end gives
// the caller's settings back, and orders any streamed stores before what follows.
class KernelScope {
public:
    explicit KernelScope(bool streams = false) : callers_(read_control()), streams_(streams) {
        if (!is_default(callers_)) write_control(kDefault);
    }
    ~KernelScope() {
        if (streams_) fence();
        if (!is_default(callers_)) write_control(callers_);
    }
    KernelScope(const KernelScope&) = delete;
    KernelScope& operator=(const KernelScope&) = delete;

private:
#if defined(__x86_64__)
    using Control = uint32_t;
    static constexpr Control kDefault = 0x1F80;
    static constexpr Control kStatusFlags = 0x3F;
    static Control read_control() { return _mm_getcsr(); }
    static void write_control(Control control) { _mm_setcsr(control); }
    static void fence() { _mm_sfence(); }
#elif defined(__aarch64__)
    using Control = uint64_t;
    static constexpr Control kDefault = 0;
    static constexpr Control kStatusFlags = 0;
    static Control read_control() {
        Control control = 0;
        __asm__ volatile("mrs %0, fpcr" : "=r"(control));
        return control;
    }
    static void write_control(Control control) {
        __asm__ volatile("msr fpcr, %0" : : "r"(control) : "memory");
    }
    static void fence() {}
#else
    using Control = int;
    static constexpr Control kDefault = FE_TONEAREST;
    static constexpr Control kStatusFlags = 0;
    static Control read_control() { return std::fegetround(); }
    static void write_control(Control control) { std::fesetround(control); }
    static void fence() {}
#endif
    static bool is_default(Control control) { return (control & ~kStatusFlags) == kDefault; }

    Control callers_;
    bool streams_;
};

}  // namespace gg
