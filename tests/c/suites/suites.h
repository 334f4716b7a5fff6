// The parts of the conformance program. A new kernel joins one of them, or adds one.
#pragma once

#include <cinttypes>
#include <cstdio>

#include "support/formats.h"
#include "support/report.h"
#include "support/settings.h"

namespace gg::test {

void test_base();
void test_dispatch();
void test_casts();
void test_overflow();
void test_get_rows();
void test_quantize();
void test_activations();
void test_arithmetic();
void test_linear();
void test_packed();
void test_experts();
void test_partition();
void test_softmax();
void test_norms();
void test_row_hashes();
void test_attention();
void test_gated_delta();
void test_pairwise();
void test_reductions();
void test_search();

inline std::string pair_name(gg_type from, gg_type to) {
    return text("%s to %s", gg_type_name(from), gg_type_name(to));
}

// For tests/cross/compare_hashes.sh.
inline void print_hash(const char* name, uint64_t hash) {
    std::printf("hash %s %016" PRIx64 " %s/%" PRId64 "\n", name, hash, gg_cpu_isa(), lanes());
}

}  // namespace gg::test
