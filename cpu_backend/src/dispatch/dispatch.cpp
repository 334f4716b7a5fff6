#include "dispatch/dispatch.h"

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "dispatch/features.h"

// The build defines GG_ISAS(X) as X(name, feature) for each instruction set, best first.
#include "isa_list.h"

namespace gg {

#define GG_DECLARE(isa, feature)                         \
    namespace isa {                                      \
    extern const CastKernels kCastKernels;               \
    extern const ElementwiseKernels kElementwiseKernels; \
    extern const ReductionKernels kReductionKernels;     \
    }
GG_ISAS(GG_DECLARE)

namespace {

struct Candidate {
    Kernels kernels;
    unsigned needs;
};

#define GG_CANDIDATE(isa, feature) \
    {{#isa, isa::kCastKernels, isa::kElementwiseKernels, isa::kReductionKernels}, feature},
constexpr Candidate kCandidates[] = {GG_ISAS(GG_CANDIDATE)};

std::atomic<const Kernels*> chosen{nullptr};

const Kernels* available(int64_t index) {
    static const unsigned features = host_features();
    for (const Candidate& candidate : kCandidates) {
        if ((features & candidate.needs) == candidate.needs && index-- == 0) {
            return &candidate.kernels;
        }
    }
    return nullptr;
}

const Kernels* named(const char* name) {
    for (int64_t i = 0; available(i) != nullptr; i++) {
        if (std::strcmp(available(i)->name, name) == 0) return available(i);
    }
    return nullptr;
}

void report_bad_variable(const char* value) {
    std::fprintf(stderr, "gg: GG_ISA is \"%.*s\", but this CPU runs",
                 static_cast<int>(std::strcspn(value, "\r\n")), value);
    for (int64_t i = 0; available(i) != nullptr; i++) {
        std::fprintf(stderr, "%s %s", i == 0 ? "" : ",", available(i)->name);
    }
    std::fprintf(stderr, "; using %s\n", available(0)->name);
}

[[gnu::noinline]] const Kernels* choose_first() {
    const char* wanted = std::getenv("GG_ISA");
    const Kernels* found = wanted != nullptr && *wanted != '\0' ? named(wanted) : available(0);
    const Kernels* unset = nullptr;
    const bool first = chosen.compare_exchange_strong(unset, found ? found : available(0));
    if (first && found == nullptr) report_bad_variable(wanted);
    return chosen.load();
}

}  // namespace
}  // namespace gg

const gg::Kernels* gg_cpu_internal_kernels(void) {
    const gg::Kernels* kernels = gg::chosen.load(std::memory_order_relaxed);
    return kernels != nullptr ? kernels : gg::choose_first();
}

const char* gg_cpu_isa(void) { return gg_cpu_internal_kernels()->name; }

const char* gg_cpu_available_isa(int64_t index) {
    const gg::Kernels* kernels = index < 0 ? nullptr : gg::available(index);
    return kernels != nullptr ? kernels->name : nullptr;
}

gg_status gg_cpu_set_isa(const char* name) {
    const gg::Kernels* kernels = name != nullptr ? gg::named(name) : nullptr;
    if (kernels == nullptr) return GG_ERROR_ARGUMENT;
    gg::chosen.store(kernels);
    return GG_OK;
}
