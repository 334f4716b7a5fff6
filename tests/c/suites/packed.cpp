// pack and its products against float64, on shapes around each panel, tile and slice.
#include <cinttypes>
#include <cmath>
#include <memory>

#include "suites/suites.h"
#include "support/activations.h"
#include "support/expected.h"
#include "support/float_modes.h"
#include "support/inputs.h"
#include "support/matrix.h"
#include "support/products.h"

namespace gg::test {
namespace {

constexpr const char* kComputeNames[] = {"float32", "bf16", "int8"};

using Packed = std::unique_ptr<gg_packed, decltype(&gg_cpu_packed_free)>;

bool has_blocks(gg_type type) { return gg_type_block_values(type) > 1; }

Packed pack(const Array& weight, int64_t n, gg_compute compute, Edge edge, int64_t padding = 0) {
    const Matrix rows(weight, n, edge, padding);
    gg_packed* packed = nullptr;
    GG_EXPECT(gg_cpu_pack(rows.data(), weight.type(), GG_WEIGHT_NK, rows.stride(), n,
                          weight.values() / n, compute, &packed) == GG_OK);
    return {packed, gg_cpu_packed_free};
}

Array multiply(const Array& x, int64_t m, const Packed& weight, int64_t n, const Array& bias,
               Edge edge, int64_t padding = 0) {
    const Matrix rows(x, m, edge, padding);
    const Matrix y(all_nan(GG_TYPE_F32, m * n), m, edge, 4 * padding);
    const GuardedCopy guarded_bias(bias, edge);
    GG_EXPECT(gg_cpu_linear_packed(rows.data(), x.type(), rows.stride(), weight.get(),
                                   bias.size() > 0 ? guarded_bias.data() : nullptr, bias.type(),
                                   (float*)y.data(), y.stride(), m) == GG_OK);
    return y.read();
}

Array test_product(gg_type type, gg_compute compute, int64_t m, int64_t n, int64_t k,
                   Random& random) {
    k = round_up(k, gg_type_block_values(type));
    const Case scope(text("%s packed for %s, m %" PRId64 ", n %" PRId64 ", k %" PRId64,
                          gg_type_name(type), kComputeNames[compute], m, n, k));
    const Array weight = random_weight(type, n * k, random);
    const Array x = uniform(gg_type(random.below(kComputeTypes)), m * k, -3, 3, random);
    const int64_t bias_type = random.below(kComputeTypes + 1);
    const Array bias =
        bias_type < kComputeTypes ? uniform(gg_type(bias_type), n, -2, 2, random) : Array();
    const Edge edge = random.below(4) > 0 ? Edge::kBack : Edge::kFront;
    const Packed packed = pack(weight, n, compute, edge, random.below(2) * 3);
    Array y = multiply(x, m, packed, n, bias, edge, random.below(2) * 5);
    check_product(y, x, weight, bias, compute, k);

    const int64_t row = random.below(m);
    Array one_row(x.type()), its_result;
    one_row.append(x, row * k, k);
    its_result.append(y, row * n, n);
    Array alone = multiply(one_row, 1, packed, n, bias, Edge::kBack);
    GG_EXPECT(same_bits(alone, its_result));
    if (n * k <= (quick_run ? 100 : 2000)) {
        in_each_float_mode([&] { alone = multiply(one_row, 1, packed, n, bias, Edge::kBack); },
                           [&] { GG_EXPECT(same_bits(alone, its_result)); });
    }
    return y;
}

// Returns a hash of the cases that every run has.
uint64_t test_shapes(gg_type type, gg_compute compute) {
    Random random(100 + 3 * type + compute);
    const auto up_to = [&](int64_t limit) { return 1 + random.below(limit); };
    uint64_t results = 0;
    const auto test = [&](int64_t m, int64_t n, int64_t k) {
        results = hash(test_product(type, compute, m, n, k, random), results);
    };
    // Braces fix the order of the draws. That of a call's arguments is the compiler's choice.
    const int64_t shapes[][3] = {{2, 64 + up_to(15), up_to(32)},
                                 {12 + up_to(12), up_to(5), up_to(64)},
                                 {2 + up_to(4), 2, 768 + up_to(64)}};
    for (const auto& [m, n, k] : shapes) test(m, n, k);
    const uint64_t common = results;
    if (quick_run) return common;

    for (int64_t m = 1; m <= 26; ++m) test(m, up_to(40), up_to(70));
    for (int64_t n = 1; n <= 130; n += up_to(7)) test(up_to(5), n, up_to(70));
    for (int64_t k = 1; k <= 1700; k += up_to(has_blocks(type) ? 256 : 90)) {
        test(up_to(5), up_to(20), k);
    }
    test(600 + up_to(20), 3, 40);
    test(14, 70, 1600);
    return common;
}

void set_moderate_scales(Array& block) {
    const auto is = [&](std::initializer_list<gg_type> types) {
        return std::count(types.begin(), types.end(), block.type()) > 0;
    };
    if (is({GG_TYPE_IQ1_M})) {
        block.data()[block.width() - 1] = 0x3F;  // the top of its scale
        return;
    }
    const bool last = is({GG_TYPE_Q2_K, GG_TYPE_Q3_K, GG_TYPE_Q6_K, GG_TYPE_TQ1_0, GG_TYPE_TQ2_0});
    const bool two = is({GG_TYPE_Q4_1, GG_TYPE_Q5_1, GG_TYPE_Q2_K, GG_TYPE_Q4_K, GG_TYPE_Q5_K});
    const int64_t size = is({GG_TYPE_MXFP4}) ? 1 : two ? 4 : 2;
    std::memcpy(block.data() + (last ? block.width() - size : 0), "\x7F\x3C\0\x30", size);
}

// The largest codes of each format against the largest of x, which no 16-bit sum may wrap on.
void test_extreme_codes(gg_type type, int64_t m) {
    const int64_t k = gg_type_block_values(type);
    for (const int byte : {0x00, 0x77, 0x7F, 0x80, 0xFF}) {
        const Case scope(text("%s of bytes %02x, m %" PRId64, gg_type_name(type), byte, m));
        Array weight(type, 1);
        std::memset(weight.data(), byte, weight.width());
        set_moderate_scales(weight);
        const Packed packed = pack(weight, 1, GG_COMPUTE_INT8, Edge::kBack);
        Array x;
        for (int64_t i = 0; i < m * k; ++i) x.push(i / k % 2 == 0 ? -127 : 127);
        // This x rounds to itself, so the float32 bound holds.
        const Array y = multiply(x, m, packed, 1, Array(), Edge::kBack);
        check_product(y, x, weight, Array(), GG_COMPUTE_F32, k);
    }
}

void test_non_finite_rows(gg_type type, gg_compute compute, int64_t m) {
    const Case scope(text("non-finite x, %s, m %" PRId64, kComputeNames[compute], m));
    constexpr int64_t kN = 3, kK = 64;
    Random random(m);
    const Packed packed = pack(random_weight(type, kN * kK, random), kN, compute, Edge::kBack);
    for (const double bad : {HUGE_VAL, -HUGE_VAL, double(NAN)}) {
        const int64_t where = random.below(m * kK);
        Array x;
        for (int64_t i = 0; i < m * kK; ++i) x.push(i == where ? bad : double(i % 3));
        const auto y = to_doubles(multiply(x, m, packed, kN, Array(), Edge::kBack));
        for (int64_t i = 0; i < m * kN; ++i)
            GG_EXPECT(std::isfinite(y[i]) == (i / kN != where / kK));
    }
}

void test_transposed_weight() {
    const float columns[2][4] = {{1, 2, 3, NAN}, {4, 5, 6, NAN}}, x[] = {10, 1};
    float y[3] = {};
    gg_packed* packed = nullptr;
    GG_EXPECT(gg_cpu_pack(columns, GG_TYPE_F32, GG_WEIGHT_KN, 16, 3, 2, GG_COMPUTE_F32, &packed) ==
              GG_OK);
    GG_EXPECT(gg_cpu_linear_packed(x, GG_TYPE_F32, 8, packed, nullptr, GG_TYPE_F32, y, 12, 1) ==
              GG_OK);
    GG_EXPECT(y[0] == 14 && y[1] == 25 && y[2] == 36);
    gg_cpu_packed_free(packed);
}

void test_packed_statuses() {
    const float zeros[32] = {};
    const gg_type f32 = GG_TYPE_F32, q8 = GG_TYPE_Q8_0;
    const gg_status wrong = GG_ERROR_ARGUMENT;
    gg_packed* packed = nullptr;
    const auto status = [&](gg_type type, int64_t n, int64_t k, gg_compute compute,
                            gg_weight_layout layout = GG_WEIGHT_NK) {
        return gg_cpu_pack(zeros, type, layout, 0, n, k, compute, &packed);
    };
    GG_EXPECT(status(GG_TYPE_F64, 1, 1, GG_COMPUTE_F32) == GG_ERROR_TYPE);
    GG_EXPECT(status(GG_TYPE_INVALID, 1, 1, GG_COMPUTE_F32) == GG_ERROR_TYPE);
    GG_EXPECT(status(f32, 1, 32, GG_COMPUTE_INT8) == GG_ERROR_TYPE);
    GG_EXPECT(status(q8, 1, 32, GG_COMPUTE_BF16) == GG_ERROR_TYPE);
    GG_EXPECT(status(f32, 1, 1, GG_COMPUTE_INVALID) == wrong);
    GG_EXPECT(status(f32, 1, 1, GG_COMPUTE_F32, GG_WEIGHT_INVALID) == wrong);
    GG_EXPECT(status(q8, 1, 32, GG_COMPUTE_INT8, GG_WEIGHT_KN) == GG_ERROR_TYPE);
    GG_EXPECT(status(q8, 1, 31, GG_COMPUTE_INT8) == wrong);
    GG_EXPECT(status(f32, -1, 1, GG_COMPUTE_F32) == wrong);
    GG_EXPECT(status(f32, 1, -1, GG_COMPUTE_F32) == wrong);
    GG_EXPECT(status(f32, INT64_MAX, INT64_MAX, GG_COMPUTE_F32) == GG_ERROR_MEMORY);
    GG_EXPECT(gg_cpu_pack(nullptr, f32, GG_WEIGHT_NK, 4, 1, 1, GG_COMPUTE_F32, &packed) == wrong);
    GG_EXPECT(gg_cpu_pack(zeros, f32, GG_WEIGHT_NK, 4, 1, 1, GG_COMPUTE_F32, nullptr) == wrong);
    GG_EXPECT(packed == nullptr && gg_cpu_packed_bytes(packed) == 0);
    gg_cpu_packed_free(nullptr);

    GG_EXPECT(status(q8, 16, 32, GG_COMPUTE_INT8) == GG_OK);
    GG_EXPECT(gg_cpu_packed_bytes(packed) == 16 * 34);
    float y[16] = {7};
    GG_EXPECT(gg_cpu_linear_packed(zeros, q8, 0, packed, zeros, f32, y, 0, 1) == GG_ERROR_TYPE);
    GG_EXPECT(gg_cpu_linear_packed(zeros, f32, 0, packed, zeros, q8, y, 0, 1) == GG_ERROR_TYPE);
    GG_EXPECT(gg_cpu_linear_packed(nullptr, f32, 0, packed, zeros, f32, y, 0, 1) == wrong);
    GG_EXPECT(gg_cpu_linear_packed(zeros, f32, 0, nullptr, zeros, f32, y, 0, 1) == wrong);
    GG_EXPECT(gg_cpu_linear_packed(zeros, f32, 0, packed, zeros, f32, nullptr, 0, 1) == wrong);
    GG_EXPECT(gg_cpu_linear_packed(zeros, f32, 0, packed, zeros, f32, y, 60, 2) == wrong);
    for (const int64_t none : {0, -1}) {
        GG_EXPECT(gg_cpu_linear_packed(zeros, f32, 0, packed, zeros, f32, y, 0, none) == GG_OK);
    }
    GG_EXPECT(y[0] == 7);
    gg_cpu_packed_free(packed);
}

}  // namespace

void test_packed() {
    uint64_t float32_hash = 0, int8_hash = 0;
    for (int id = 0; id < kTypeSlots; ++id) {
        const auto type = gg_type(id);
        if (gg_type_name(type) == nullptr || type == GG_TYPE_F64) continue;
        float32_hash = 31 * float32_hash + test_shapes(type, GG_COMPUTE_F32);
        if (has_blocks(type)) {
            int8_hash = 31 * int8_hash + test_shapes(type, GG_COMPUTE_INT8);
            for (const int64_t m : {2, 4}) test_extreme_codes(type, m);
        } else {
            test_shapes(type, GG_COMPUTE_BF16);
        }
    }
    for (const int64_t m : {2, 7}) {
        test_non_finite_rows(GG_TYPE_F16, GG_COMPUTE_F32, m);
        test_non_finite_rows(GG_TYPE_BF16, GG_COMPUTE_BF16, m);
        test_non_finite_rows(GG_TYPE_Q4_0, GG_COMPUTE_INT8, m);
    }
    test_transposed_weight();
    test_packed_statuses();
    if (has_fma(gg_cpu_isa())) {
        print_hash("packed_float32", float32_hash);
        print_hash("packed_int8", int8_hash);
    }
}

}  // namespace gg::test
