// expert_linear against float64 and against linear, its hash, and how its work is shared.
#include <cinttypes>
#include <cmath>

#include "ops/product/expert_plan.h"
#include "suites/suites.h"
#include "support/activations.h"
#include "support/expected.h"
#include "support/inputs.h"
#include "support/matrix.h"
#include "support/products.h"

namespace gg::test {
namespace {

struct ExpertCase {
    gg_type type;
    int64_t tokens, top, experts, n, k;
    bool shares_x;
};

// All dense.
struct ExpertInputs {
    Array x, weight, bias;
    std::vector<int64_t> ids;
};

// Nobody chooses the second expert, which is all NaN or, for MXFP4, too large for int8.
ExpertInputs expert_inputs(const ExpertCase& c, Random& random) {
    const int64_t rows = c.tokens * (c.shares_x ? 1 : c.top);
    ExpertInputs in = {
        uniform(gg_type(random.below(kComputeTypes)), rows * c.k, -3, 3, random),
        random_weight(c.type, c.experts * c.n * c.k, random),
        uniform(gg_type(random.below(kComputeTypes)), c.experts * c.n, -2, 2, random),
        {}};
    std::memset(in.weight.data(in.weight.size() / c.experts), 0xFF, in.weight.bytes() / c.experts);
    while (int64_t(in.ids.size()) < c.tokens * c.top) {
        const int64_t id = random.below(1 + random.below(c.experts));
        if (id != 1) in.ids.push_back(id);
    }
    return in;
}

// On the stored weight, unless `packed` is given.
Array run_experts(const ExpertCase& c, const ExpertInputs& in, const gg_packed* packed, Edge edge,
                  int64_t padding) {
    const Matrix x(in.x, in.x.size() / c.k, edge, padding);
    const Matrix weight(in.weight, c.experts * c.n, edge, padding);
    const Matrix y(all_nan(GG_TYPE_F32, c.tokens * c.top * c.n), c.tokens * c.top, edge,
                   4 * padding);
    const GuardedCopy ids(in.ids, edge), bias(in.bias, edge);
    const gg_expert_linear_args args = {
        sizeof args,
        x.data(),
        packed ? nullptr : weight.data(),
        packed,
        (const int64_t*)ids.data(),
        bias.data(),
        (float*)y.data(),
        {(c.shares_x ? 1 : c.top) * x.stride(), c.shares_x ? 0 : x.stride()},
        {c.n * weight.stride(), weight.stride()},
        {c.top * y.stride(), y.stride()},
        c.tokens,
        c.top,
        c.experts,
        c.n,
        c.k,
        in.x.type(),
        c.type,
        in.bias.type(),
        GG_WEIGHT_NK};
    GG_EXPECT(gg_cpu_expert_linear(&args) == GG_OK);
    return y.read();
}

// The rows of `got` that chose an expert, against float64 and, if packed, against linear.
void check_one_expert(const ExpertCase& c, const ExpertInputs& in, int64_t expert,
                      const gg_compute* compute, const Array& got) {
    Array x(in.x.type()), weight(c.type), bias(in.bias.type()), y;
    for (int64_t i = 0; i < c.tokens * c.top; ++i) {
        if (in.ids[i] != expert) continue;
        x.append(in.x, (c.shares_x ? i / c.top : i) * c.k, c.k);
        y.append(got, i * c.n, c.n);
    }
    if (y.size() == 0) return;
    weight.append(in.weight, expert * in.weight.size() / c.experts, in.weight.size() / c.experts);
    bias.append(in.bias, expert * c.n, c.n);
    check_product(y, x, weight, bias, compute ? *compute : GG_COMPUTE_F32, c.k);
    if (compute == nullptr) return;
    gg_packed* alone = nullptr;
    GG_EXPECT(gg_cpu_pack(weight.data(), c.type, GG_WEIGHT_NK, weight.bytes() / c.n, c.n, c.k,
                          *compute, &alone) == GG_OK);
    Array expected(GG_TYPE_F32, y.size());
    GG_EXPECT(gg_cpu_linear_packed(x.data(), x.type(), c.k * x.width(), alone, bias.data(),
                                   bias.type(), (float*)expected.data(), 4 * c.n,
                                   y.size() / c.n) == GG_OK);
    GG_EXPECT(same_bits(y, expected));
    gg_cpu_packed_free(alone);
}

void check_experts(const ExpertCase& c, Random& random, uint64_t& results_hash) {
    const Case scope(text("%" PRId64 " of %" PRId64 " experts in %s, %" PRId64 " tokens, n %" PRId64
                          ", k %" PRId64,
                          c.top, c.experts, gg_type_name(c.type), c.tokens, c.n, c.k));
    const ExpertInputs in = expert_inputs(c, random);
    const auto check_way = [&](const gg_packed* packed, const gg_compute* compute) {
        const Array y = run_experts(c, in, packed, Edge::kBack, 0);
        for (int64_t e = 0; e < c.experts; ++e) check_one_expert(c, in, e, compute, y);
        GG_EXPECT(gg_cpu_set_threads(3) == GG_OK);
        GG_EXPECT(same_bits(run_experts(c, in, packed, Edge::kFront, 3), y));
        GG_EXPECT(gg_cpu_set_threads(thread_count) == GG_OK);
        if (compute && *compute != GG_COMPUTE_BF16) results_hash = hash(y, results_hash);
    };
    check_way(nullptr, nullptr);
    const Matrix rows(in.weight, c.experts * c.n, Edge::kBack, 1);
    for (const gg_compute compute :
         {GG_COMPUTE_F32, is_block_type(c.type) ? GG_COMPUTE_INT8 : GG_COMPUTE_BF16}) {
        gg_packed* packed = nullptr;
        GG_EXPECT(gg_cpu_pack_experts(rows.data(), c.type, GG_WEIGHT_NK, c.n * rows.stride(),
                                      rows.stride(), c.experts, c.n, c.k, compute,
                                      &packed) == GG_OK);
        check_way(packed, &compute);
        gg_cpu_packed_free(packed);
    }
}

// Each result is made once, and no thread's range of the units holds much more than its share.
void check_expert_plan(const std::vector<int64_t>& ids, int threads) {
    const Case scope(text("the plan of %zu choices on %d threads", ids.size(), threads));
    constexpr int64_t kSteps = 64, kFirst = 1000;
    const ops::ExpertWorkload work = {128, 64 * kSteps, 64, 30000, 20000};
    ops::ExpertPlan plan(ids, kFirst, work);
    const int64_t units = plan.cut_for(threads);
    GG_EXPECT(units >= threads);
    std::vector<uint64_t> made(ids.size());  // a bit for each step of columns
    for (int64_t unit = 0; unit < units; unit += 3) {
        plan.for_each_share(unit, std::min(units, unit + 3), [&](const ops::Band& band, Range cut) {
            const uint64_t steps = ~uint64_t{0} >> (kSteps - cut.count / 64) << cut.first / 64;
            for (int64_t r = 0; r < band.rows; ++r) {
                const int64_t choice = band.choices[r] - kFirst;
                GG_EXPECT(ids[choice] == band.expert && (made[choice] & steps) == 0);
                made[choice] |= steps;
            }
        });
        plan.for_each_share(unit, unit + 1, [&](const ops::Band& band, Range cut) {
            const double time = (work.fetching + work.each_row * double(band.rows)) *
                                double(cut.count) / double(work.columns);
            GG_EXPECT(threads == 1 || time <= 0.5 * plan.nanoseconds() / threads);
        });
    }
    GG_EXPECT(std::count(made.begin(), made.end(), ~uint64_t{0}) == int64_t(ids.size()));
}

void test_expert_statuses() {
    const float weight[2] = {2, 3};
    const int64_t ids[4] = {1, 0, 2, -1};
    float y[2] = {7, 7};
    gg_expert_linear_args good = {};
    good.size = sizeof good;
    good.x = good.weight = weight;
    good.ids = ids;
    good.y = y;
    good.weight_strides[0] = good.y_strides[1] = 4;
    good.top = good.experts = 2;
    good.tokens = good.n = good.k = 1;
    const auto status_with = [&](auto change) {
        gg_expert_linear_args args = good;
        change(args);
        return gg_cpu_expert_linear(&args);
    };
    GG_EXPECT(gg_cpu_expert_linear(nullptr) == GG_ERROR_ARGUMENT);
    GG_EXPECT(status_with([](auto& a) { a.size = 8; }) == GG_ERROR_ARGUMENT);
    GG_EXPECT(status_with([](auto& a) { a.ids = nullptr; }) == GG_ERROR_ARGUMENT);
    GG_EXPECT(status_with([](auto& a) { a.weight = nullptr; }) == GG_ERROR_ARGUMENT);
    GG_EXPECT(status_with([](auto& a) { a.y_strides[1] = 0; }) == GG_ERROR_ARGUMENT);
    GG_EXPECT(status_with([](auto& a) { a.layout = GG_WEIGHT_INVALID; }) == GG_ERROR_ARGUMENT);
    GG_EXPECT(status_with([](auto& a) { a.weight_type = GG_TYPE_Q8_0; }) == GG_ERROR_ARGUMENT);
    GG_EXPECT(status_with([](auto& a) { a.weight_type = GG_TYPE_F64; }) == GG_ERROR_TYPE);
    GG_EXPECT(status_with([](auto& a) { a.x_type = GG_TYPE_INVALID; }) == GG_ERROR_TYPE);
    GG_EXPECT(status_with([](auto& a) { a.ids += 1; }) == GG_ERROR_INDEX);
    GG_EXPECT(status_with([](auto& a) { a.ids += 3, a.top = 1; }) == GG_ERROR_INDEX);
    GG_EXPECT(status_with([](auto& a) { a.tokens = -1; }) == GG_OK);

    gg_packed* packed = nullptr;
    const auto pack_with = [&](int64_t experts) {
        return gg_cpu_pack_experts(weight, GG_TYPE_F32, GG_WEIGHT_KN, 4, 0, experts, 1, 1,
                                   GG_COMPUTE_F32, &packed);
    };
    GG_EXPECT(pack_with(-1) == GG_ERROR_ARGUMENT && pack_with(INT64_MAX) == GG_ERROR_MEMORY);
    GG_EXPECT(packed == nullptr && pack_with(2) == GG_OK);
    GG_EXPECT(gg_cpu_linear_packed(weight, GG_TYPE_F32, 0, packed, nullptr, GG_TYPE_F32, y, 0, 1) ==
              GG_ERROR_ARGUMENT);
    good.packed = packed;
    GG_EXPECT(gg_cpu_expert_linear(&good) == GG_ERROR_ARGUMENT);
    good.weight = nullptr;
    GG_EXPECT(status_with([](auto& a) { a.experts = 3; }) == GG_ERROR_ARGUMENT);
    GG_EXPECT(y[0] == 7 && y[1] == 7);
    GG_EXPECT(gg_cpu_expert_linear(&good) == GG_OK && y[0] == 6 && y[1] == 4);
    gg_cpu_packed_free(packed);
}

}  // namespace

// A quick run does the same cases, so that its hash is the same.
void test_experts() {
    Random random(42);
    uint64_t results_hash = 0;
    check_experts({GG_TYPE_F32, 1, 3, 5, 33, 7, true}, random, results_hash);
    check_experts({GG_TYPE_F16, 9, 2, 4, 17, 45, false}, random, results_hash);
    check_experts({GG_TYPE_Q8_0, 1, 2, 3, 70, 32, false}, random, results_hash);
    check_experts({GG_TYPE_Q4_K, 3, 2, 3, 17, 256, true}, random, results_hash);
    check_experts({GG_TYPE_MXFP4, 7, 3, 4, 20, 64, true}, random, results_hash);
    // One expert has more rows than a band holds.
    check_experts({GG_TYPE_Q4_0, 70, 2, 2, 3, 32, true}, random, results_hash);

    std::vector<int64_t> uneven;
    while (uneven.size() < 400) uneven.push_back(random.below(1 + random.below(40)));
    for (const int threads : {1, 2, 7, 16}) {
        check_expert_plan({5}, threads);
        check_expert_plan({5, 0, 9, 2, 7, 3, 8, 1}, threads);
        check_expert_plan(std::vector<int64_t>(300, 3), threads);
        check_expert_plan(uneven, threads);
    }
    test_expert_statuses();
    if (has_fma(gg_cpu_isa())) print_hash("experts", results_hash);
}

}  // namespace gg::test
