// Reports each activation's worst error, and its input, on every instruction set of this CPU.
//
//     gg_error_sweep          one float32 in 251
//     gg_error_sweep --all    all 2^32
#include <array>
#include <cinttypes>
#include <cstdio>
#include <string>

#include "support/activations.h"
#include "support/all_inputs.h"

namespace gg::test {
namespace {

struct Worst {
    double error = 0;
    float input = 0;

    void consider(const Worst& other) {
        // Ties go to the lower bits, so that the report doesn't depend on the threads.
        const bool tie =
            other.error == error && bit_cast<uint32_t>(other.input) < bit_cast<uint32_t>(input);
        if (other.error > error || tie) *this = other;
    }
};

struct Findings {
    std::array<Worst, kRegions> worst;
    int64_t unlike_best = 0;  // results whose bits differ from the first instruction set's

    void merge(const Findings& other) {
        for (int region = 0; region < kRegions; ++region)
            worst[region].consider(other.worst[region]);
        unlike_best += other.unlike_best;
    }
};

using Tables = std::vector<const Kernels*>;

// The float64 formula is the slow part, so it is evaluated once for all instruction sets.
void sweep_chunk(const ActivationUnderTest& activation, const Tables& tables,
                 const std::vector<float>& x, std::vector<Findings>& totals) {
    std::vector<ExactResult> exact;
    exact.reserve(x.size());
    for (const float input : x) exact.emplace_back(activation, input);

    std::vector<float> got(x.size()), best;
    for (size_t table = 0; table < tables.size(); ++table) {
        tables[table]->elementwise.activation[activation.index][GG_TYPE_F32](
            {(const char*)x.data(), nullptr, (char*)got.data(), int64_t(x.size())});
        if (table == 0) best = got;
        Findings findings;
        for (size_t i = 0; i < x.size(); ++i) {
            findings.worst[exact[i].region()].consider({exact[i].error(got[i]), x[i]});
            findings.unlike_best +=
                bit_cast<uint32_t>(got[i]) != bit_cast<uint32_t>(best[i]) && !std::isnan(x[i]);
        }
        totals[table].merge(findings);
    }
}

bool report(const char* name, const char* isa, const Findings& findings) {
    // Where a CPU has two sets with FMA, the first is one of them.
    bool passed = !has_fma(isa) || findings.unlike_best == 0;
    std::printf("%-10s %-6s", name, isa);
    for (const Region region : {kMain, kTail, kSubnormal, kSpecial}) {
        const Worst& worst = findings.worst[region];
        std::printf(" %8.3f at %-15.9g", worst.error, worst.input);
        passed &= worst.error <= error_bound(region, has_fma(isa));
    }
    std::printf(" %10" PRId64 "%s\n", findings.unlike_best, passed ? "" : " FAILED");
    std::fflush(stdout);
    return passed;
}

bool sweep(const ActivationUnderTest& activation, const Tables& tables, int64_t step) {
    std::vector<std::vector<Findings>> by_worker(core_count(),
                                                 std::vector<Findings>(tables.size()));
    parallel_for(core_count(), (kChunks + step - 1) / step, [&](int64_t chunk, int worker) {
        std::vector<float> x(kChunkValues);
        for (int64_t i = 0; i < kChunkValues; ++i) {
            x[i] = bit_cast<float>(static_cast<uint32_t>((chunk * kChunkValues + i) * step));
        }
        sweep_chunk(activation, tables, x, by_worker[worker]);
    });
    bool passed = true;
    for (size_t table = 0; table < tables.size(); ++table) {
        Findings total;
        for (const auto& findings : by_worker) total.merge(findings[table]);
        passed &= report(activation.name, tables[table]->name, total);
    }
    return passed;
}

}  // namespace
}  // namespace gg::test

int main(int argc, char** argv) {
    using namespace gg::test;
    const bool all = argc == 2 && std::string(argv[1]) == "--all";
    if (argc > 1 && !all) {
        std::fputs("usage: gg_error_sweep [--all]\n", stderr);
        return 2;
    }
    const Tables tables = available_kernels();
    std::printf("%s\n%-18s %-27s %-27s %-27s %-27s unlike %s\n",
                all ? "all 2^32 inputs" : "one input in 251", "", "ULP, x >= -1", "ULP, x < -1",
                "subnormal, in 2^-126", "zero, infinity, NaN", tables[0]->name);
    bool passed = true;
    for (const auto& activation : kActivationList)
        passed &= sweep(activation, tables, all ? 1 : 251);
    return passed ? 0 : 1;
}
