// Checks every kernel of one instruction set against base or a float64 reference.
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <set>

#include "dispatch/features.h"
#include "suites/suites.h"
#include "support/expected.h"
#include "support/fickle_host.h"

namespace gg::test {
namespace {

constexpr char kUsage[] =
    "usage: gg_conformance --isa NAME [--lanes N] [--features LIST] [--chosen] [--quick]\n"
    "                      [--threads N] [--lent] [[-]SUITE...]\n"
    "  --lanes N  fail unless a vector holds N float32 values\n"
    "  --features fail unless the optional instructions in use are these, or \"none\"\n"
    "  --chosen   don't set the instruction set: fail unless the library chooses it\n"
    "  --quick    fewer combinations, for emulators\n"
    "  --threads  let each call use so many\n"
    "  --lent     take them from an executor, and not from the pool\n"
    "  SUITE      run only this suite; with a minus, leave it out\n";

constexpr int kUnavailable = 77;  // ctest reports a skip

constexpr struct {
    const char* name;
    void (*run)();
} kSuites[] = {
    {"dispatch", test_dispatch},     {"base", test_base},
    {"casts", test_casts},           {"overflow", test_overflow},
    {"get_rows", test_get_rows},     {"activations", test_activations},
    {"arithmetic", test_arithmetic}, {"linear", test_linear},
    {"softmax", test_softmax},       {"norms", test_norms},
    {"quantize", test_quantize},     {"packed", test_packed},
    {"attention", test_attention},   {"pairwise", test_pairwise},
    {"row_hashes", test_row_hashes}, {"reductions", test_reductions},
    {"search", test_search},         {"partition", test_partition},
    {"experts", test_experts},       {"gated_delta", test_gated_delta},
};

struct Request {
    std::string isa;
    std::string features;
    int64_t lanes = 0;
    bool chosen = false;
    bool lent = false;
    std::set<std::string> only, without;
};

bool is_suite(const std::string& name) {
    return std::any_of(std::begin(kSuites), std::end(kSuites),
                       [&](const auto& suite) { return name == suite.name; });
}

bool parse_request(int argc, char** argv, Request& request) {
    for (int i = 1; i < argc; ++i) {
        const std::string word = argv[i];
        if (word == "--isa" && i + 1 < argc) {
            request.isa = argv[++i];
        } else if (word == "--lanes" && i + 1 < argc) {
            request.lanes = std::atoi(argv[++i]);
        } else if (word == "--features" && i + 1 < argc) {
            request.features = argv[++i];
        } else if (word == "--threads" && i + 1 < argc) {
            thread_count = std::atoi(argv[++i]);
            if (gg_cpu_set_threads(thread_count) != GG_OK) return false;
        } else if (word == "--lent") {
            request.lent = true;
        } else if (word == "--chosen") {
            request.chosen = true;
        } else if (word == "--quick") {
            quick_run = true;
        } else if (is_suite(word)) {
            request.only.insert(word);
        } else if (word[0] == '-' && is_suite(word.substr(1))) {
            request.without.insert(word.substr(1));
        } else {
            return false;
        }
    }
    return !request.isa.empty();
}

std::string features_in_use() {
    std::string names;
    for (const OptionalFeature& feature : kOptionalFeatures) {
        if (kernels().features & feature.bit) names += text(",%s", feature.name);
    }
    return names.empty() ? "none" : names.substr(1);
}

int conform(const Request& request) {
    report_crashes();
    if (!request.chosen && gg_cpu_set_isa(request.isa.c_str()) != GG_OK) {
        std::printf("this CPU can't run %s\n", request.isa.c_str());
        return kUnavailable;
    }
    std::printf("running %s with %" PRId64 " lanes\n", gg_cpu_isa(), lanes());
    if (request.isa != gg_cpu_isa() || (request.lanes != 0 && request.lanes != lanes())) {
        fail(text("asked for %s with %" PRId64 " lanes", request.isa.c_str(), request.lanes));
        return EXIT_FAILURE;
    }
    std::printf("optional instructions: %s\n", features_in_use().c_str());
    if (!request.features.empty() && request.features != features_in_use()) {
        fail("asked for " + request.features);
        return EXIT_FAILURE;
    }
    if (misrounds_fp16_ties()) {
        std::puts("note: vcvtps2ph misrounds exact ties on this CPU, so they may round either way");
    }
    static FickleHost host;
    if (request.lent) gg_cpu_internal_set_executor(&host);
    for (const auto& [name, run] : kSuites) {
        if (request.without.count(name) || !(request.only.empty() || request.only.count(name)))
            continue;
        const int64_t cases_before = cases_run(), failures_before = failures();
        const std::clock_t start = std::clock();
        run();
        std::printf("%-12s %9" PRId64 " cases, %" PRId64 " failed, %.1f s\n", name,
                    cases_run() - cases_before, failures() - failures_before,
                    double(std::clock() - start) / CLOCKS_PER_SEC);
        std::fflush(stdout);
    }
    if (request.lent && host.runs == 0) fail("no call used the lent threads");
    return failures() == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace
}  // namespace gg::test

int main(int argc, char** argv) {
    gg::test::Request request;
    if (gg::test::parse_request(argc, argv, request)) return gg::test::conform(request);
    std::fputs(gg::test::kUsage, stderr);
    return 2;
}
