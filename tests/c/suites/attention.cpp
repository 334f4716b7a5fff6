// attention against float64, between guard pages, and its hash for comparing instruction sets.
#include <cinttypes>
#include <cmath>

#include "suites/suites.h"
#include "support/activations.h"
#include "support/expected.h"
#include "support/inputs.h"
#include "support/matrix.h"

namespace gg::test {
namespace {

enum class MaskKind : uint8_t { kNone, kBoolean, kFloat };

struct AttentionCase {
    int64_t batch, heads, kv_heads, queries, keys, key_size, value_size;
    gg_type q_type, kv_type;
    bool causal;
    MaskKind mask;
};

// All dense. The mask is (queries, keys), and 0 or -inf if it stands for a boolean one.
struct AttentionInputs {
    Array q, k, v, mask;
};

AttentionInputs attention_inputs(const AttentionCase& c, Random& random) {
    const int64_t key_rows = c.batch * c.kv_heads * c.keys;
    AttentionInputs in = {
        uniform(c.q_type, c.batch * c.heads * c.queries * c.key_size, -2, 2, random),
        uniform(c.kv_type, key_rows * c.key_size, -2, 2, random),
        uniform(c.kv_type, key_rows * c.value_size, -1, 1, random), Array(c.kv_type)};
    for (int64_t i = 0; i < c.queries * c.keys; ++i) {
        // No query sees every seventh key, nor the second tile of keys.
        const int64_t key = i % c.keys;
        const bool hidden = key % 7 == 3 || key / 128 == 1 || random.below(5) == 0;
        const double bias = c.mask == MaskKind::kFloat ? random.between(-3, 3) : 0;
        in.mask.push(hidden && c.mask != MaskKind::kNone ? -HUGE_VAL : bias);
    }
    for (int64_t row = 0; row < key_rows && c.mask != MaskKind::kNone; ++row) {
        if (row % c.keys % 7 != 3) continue;
        std::memset(in.k.data(row * c.key_size), 0xFF, c.key_size * in.k.width());
        std::memset(in.v.data(row * c.value_size), 0xFF, c.value_size * in.v.width());
    }
    return in;
}

constexpr float kAttentionScale = 0.3F;

// Queries from `first` up to `end` alone, on the keys that they can see. The others stay NaN.
Array run_attention(const AttentionCase& c, const AttentionInputs& in, Edge edge, int64_t padding,
                    int64_t first, int64_t end) {
    const int64_t query_rows = c.batch * c.heads * c.queries;
    const int64_t key_rows = c.batch * c.kv_heads * c.keys;
    const Matrix q(in.q, query_rows, edge, padding), mask(in.mask, c.queries, edge, padding);
    const Matrix k(in.k, key_rows, edge, padding), v(in.v, key_rows, edge, padding);
    const Matrix out(all_nan(c.q_type, query_rows * c.value_size), query_rows, edge, padding);
    std::vector<char> attends;
    for (const double bias : to_doubles(in.mask)) attends.push_back(bias == 0 ? 2 : 0);
    const GuardedCopy booleans(attends, edge);

    const auto set_strides = [](int64_t (&strides)[3], const Matrix& m, int64_t heads,
                                int64_t rows) {
        strides[0] = heads * rows * m.stride();
        strides[1] = rows * m.stride();
        strides[2] = m.stride();
    };
    gg_attention_args args = {};
    args.size = sizeof args;
    args.q = q.data() + first * q.stride();
    args.k = k.data();
    args.v = v.data();
    args.out = out.data() + first * out.stride();
    set_strides(args.q_strides, q, c.heads, c.queries);
    set_strides(args.k_strides, k, c.kv_heads, c.keys);
    set_strides(args.v_strides, v, c.kv_heads, c.keys);
    set_strides(args.out_strides, out, c.heads, c.queries);
    if (c.mask != MaskKind::kNone) {
        args.boolean_mask = c.mask == MaskKind::kBoolean;
        args.mask_type = c.kv_type;
        args.mask_strides[2] = args.boolean_mask ? c.keys : mask.stride();
        args.mask =
            (args.boolean_mask ? booleans.data() : mask.data()) + first * args.mask_strides[2];
    }
    args.q_type = c.q_type;
    args.kv_type = c.kv_type;
    args.batch = c.batch;
    args.heads = c.heads;
    args.kv_heads = c.kv_heads;
    args.queries = end - first;
    args.keys = c.causal ? std::max<int64_t>(0, c.keys - (c.queries - end)) : c.keys;
    args.key_size = c.key_size;
    args.value_size = c.value_size;
    args.scale = kAttentionScale;
    args.causal = c.causal;
    GG_EXPECT(gg_cpu_attention(&args) == GG_OK);
    return out.read();
}

void check_attention_values(const AttentionCase& c, const AttentionInputs& in, const Array& got) {
    const std::vector<double> q = to_doubles(in.q), k = to_doubles(in.k), v = to_doubles(in.v);
    const std::vector<double> mask = to_doubles(in.mask);
    std::vector<double> exact(got.size()), bounds(got.size());
    for (int64_t row = 0; row < c.batch * c.heads * c.queries; ++row) {
        const int64_t query = row % c.queries;
        const int64_t first_key = row / c.queries / (c.heads / c.kv_heads) * c.keys;
        double* mean = &exact[row * c.value_size];
        double total = 0, most = 0;  // the scores are small enough to need no shift
        for (int64_t key = 0; key < (c.causal ? c.keys - c.queries + query + 1 : c.keys); ++key) {
            double score = mask[query * c.keys + key], magnitude = std::fabs(score);
            if (score == -HUGE_VAL) continue;
            for (int64_t i = 0; i < c.key_size; ++i) {
                const double term = kAttentionScale * q[row * c.key_size + i] *
                                    k[(first_key + key) * c.key_size + i];
                score += term;
                magnitude += std::fabs(term);
            }
            const double weight = std::exp(score);
            total += weight;
            most = std::max(most, magnitude);
            for (int64_t i = 0; i < c.value_size; ++i) {
                mean[i] += weight * v[(first_key + key) * c.value_size + i];
            }
        }
        for (int64_t i = 0; i < c.value_size && total > 0; ++i) {
            mean[i] /= total;
            bounds[row * c.value_size + i] = 2e-5 + 2.0 * (c.key_size + 2) * 0x1p-24 * most;
        }
    }
    check_close(got, exact, bounds);
}

void check_attention(const AttentionCase& c, Random& random, uint64_t& results_hash) {
    const Case scope(
        text("attention of %s on %s, %" PRId64 " heads on %" PRId64 ", %" PRId64
             " queries on %" PRId64 " keys, sizes %" PRId64 " and %" PRId64 ", causal %d, mask %d",
             gg_type_name(c.q_type), gg_type_name(c.kv_type), c.heads, c.kv_heads, c.queries,
             c.keys, c.key_size, c.value_size, c.causal, static_cast<int>(c.mask)));
    const AttentionInputs in = attention_inputs(c, random);
    const Array whole = run_attention(c, in, Edge::kBack, 0, 0, c.queries);
    check_attention_values(c, in, whole);
    results_hash = hash(whole, results_hash);

    // One query alone, in misaligned rows and on threads, has the bits that it has among others.
    const int64_t query = random.below(c.queries);
    GG_EXPECT(gg_cpu_set_threads(3) == GG_OK);
    const Array alone = run_attention(c, in, Edge::kFront, 3, query, query + 1);
    GG_EXPECT(gg_cpu_set_threads(thread_count) == GG_OK);
    for (int64_t row = query; row < c.batch * c.heads * c.queries; row += c.queries) {
        const int64_t at = row * c.value_size;
        GG_EXPECT(std::memcmp(whole.data(at), alone.data(at), c.value_size * whole.width()) == 0);
    }
}

void test_attention_statuses() {
    const float one = 1;
    float out = 7;
    gg_attention_args good = {};
    good.size = sizeof good;
    good.q = good.k = good.v = &one;
    good.out = &out;
    good.batch = good.heads = good.kv_heads = good.queries = good.keys = 1;
    good.key_size = good.value_size = 1;
    const auto status_with = [&](auto change) {
        gg_attention_args args = good;
        change(args);
        return gg_cpu_attention(&args);
    };
    GG_EXPECT(gg_cpu_attention(nullptr) == GG_ERROR_ARGUMENT);
    GG_EXPECT(status_with([](auto& a) { a.size = 8; }) == GG_ERROR_ARGUMENT);
    GG_EXPECT(status_with([](auto& a) { a.v = nullptr; }) == GG_ERROR_ARGUMENT);
    GG_EXPECT(status_with([](auto& a) { a.scale = NAN; }) == GG_ERROR_ARGUMENT);
    GG_EXPECT(status_with([](auto& a) { a.kv_heads = 2; }) == GG_ERROR_ARGUMENT);
    GG_EXPECT(status_with([](auto& a) { a.kv_heads = 0; }) == GG_ERROR_ARGUMENT);
    for (const gg_type bad : {GG_TYPE_E5M2, GG_TYPE_Q8_0, GG_TYPE_INVALID}) {
        GG_EXPECT(status_with([=](auto& a) { a.q_type = bad; }) == GG_ERROR_TYPE);
        GG_EXPECT(status_with([=](auto& a) { a.kv_type = bad; }) == GG_ERROR_TYPE);
        GG_EXPECT(status_with([&](auto& a) {
                      a.mask = &one;
                      a.mask_type = bad;
                  }) == GG_ERROR_TYPE);
    }
    GG_EXPECT(status_with([](auto& a) { a.queries = -1; }) == GG_OK);
    GG_EXPECT(out == 7);
    GG_EXPECT(status_with([](auto& a) { a.keys = -1; }) == GG_OK);
    GG_EXPECT(out == 0);
}

}  // namespace

// A quick run does the same cases, so that its hash is the same.
void test_attention() {
    Random random(40);
    uint64_t results_hash = 0;
    constexpr MaskKind kMasks[] = {MaskKind::kNone, MaskKind::kBoolean, MaskKind::kFloat};
    for (const gg_type type : kComputeTypeList) {
        for (int64_t n = 1; n <= 34; ++n) {
            const gg_type q_type = n % 4 == 0 ? type : GG_TYPE_F32;
            check_attention({1, 1, 1, 1 + n % 14, 1 + n * 5 % 37, n, 1 + n * 11 % 70, q_type, type,
                             n % 2 == 0, kMasks[n % 3]},
                            random, results_hash);
        }
        for (const MaskKind mask : kMasks) {
            check_attention({1, 3, 1, 1, 400, 32, 64, GG_TYPE_F32, type, true, mask}, random,
                            results_hash);
            check_attention({2, 4, 2, 8, 133, 8, 5, GG_TYPE_F32, type, true, mask}, random,
                            results_hash);
        }
    }
    // More rows than one task takes, and enough keys for threads to share one query's.
    check_attention({1, 1, 1, 260, 260, 4, 4, GG_TYPE_F32, GG_TYPE_F32, true, MaskKind::kNone},
                    random, results_hash);
    check_attention({1, 1, 1, 1, 5000, 32, 32, GG_TYPE_F32, GG_TYPE_F16, false, MaskKind::kFloat},
                    random, results_hash);
    test_attention_statuses();
    if (has_fma(gg_cpu_isa())) print_hash("attention", results_hash);
}

}  // namespace gg::test
