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
    int64_t window = 0;
    float softcap = 0;
    bool sinks = false;

    gg_type mask_type() const { return is_block_type(kv_type) ? GG_TYPE_F32 : kv_type; }
};

// All dense. The mask is (queries, keys), and 0 or -inf if it stands for a boolean one.
struct AttentionInputs {
    Array q, k, v, mask, sinks;
};

Array random_cache(gg_type type, int64_t values, double largest, Random& random) {
    if (!is_block_type(type)) return uniform(type, values, -largest, largest, random);
    const double scale = largest / (type == GG_TYPE_Q8_0 ? 129 : 8.1);
    const Array scales = uniform(GG_TYPE_F16, values / 32, -scale, scale, random);
    Array blocks(type, values / 32);
    for (int64_t b = 0; b < blocks.size(); ++b) {
        for (int64_t i = 0; i < blocks.width(); ++i) {
            blocks.data(b)[i] = char(i < 2 ? scales.code(b) >> 8 * i : random.bits());
        }
    }
    return blocks;
}

AttentionInputs attention_inputs(const AttentionCase& c, Random& random) {
    const int64_t key_rows = c.batch * c.kv_heads * c.keys;
    AttentionInputs in = {
        uniform(c.q_type, c.batch * c.heads * c.queries * c.key_size, -2, 2, random),
        random_cache(c.kv_type, key_rows * c.key_size, 2, random),
        random_cache(c.kv_type, key_rows * c.value_size, 1, random), Array(c.mask_type()),
        uniform(GG_TYPE_F32, c.sinks ? c.heads : 0, -3, 6, random)};
    for (int64_t i = 0; i < c.queries * c.keys; ++i) {
        // No query sees every seventh key, nor the second tile of keys.
        const int64_t key = i % c.keys;
        const bool hidden = key % 7 == 3 || key / 128 == 1 || random.below(5) == 0;
        const double bias = c.mask == MaskKind::kFloat ? random.between(-3, 3) : 0;
        in.mask.push(hidden && c.mask != MaskKind::kNone ? -HUGE_VAL : bias);
    }
    for (int64_t row = 0; row < key_rows && c.mask != MaskKind::kNone; ++row) {
        if (row % c.keys % 7 != 3) continue;
        for (Array* cache : {&in.k, &in.v}) {
            std::memset(cache->data(row * cache->size() / key_rows), 0xFF,
                        cache->bytes() / key_rows);
        }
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
    const GuardedCopy sinks(in.sinks, edge);
    gg_attention_args args = {};
    args.size = sizeof args;
    args.q = q.data() + first * q.stride();
    args.k = k.data();
    args.v = v.data();
    args.out = out.data() + first * out.stride();
    q.set_strides(args.q_strides, c.heads, c.queries);
    k.set_strides(args.k_strides, c.kv_heads, c.keys);
    v.set_strides(args.v_strides, c.kv_heads, c.keys);
    out.set_strides(args.out_strides, c.heads, c.queries);
    if (c.mask != MaskKind::kNone) {
        args.boolean_mask = c.mask == MaskKind::kBoolean;
        args.mask_type = c.mask_type();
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
    args.window = c.window;
    args.softcap = c.softcap;
    args.sinks = c.sinks ? (const float*)sinks.data() : nullptr;
    GG_EXPECT(gg_cpu_attention(&args) == GG_OK);
    return out.read();
}

void check_attention_values(const AttentionCase& c, const AttentionInputs& in, const Array& got) {
    const std::vector<double> q = to_doubles(in.q), mask = to_doubles(in.mask);
    const std::vector<double> k = to_doubles(base_cast(in.k, GG_TYPE_F32));
    const std::vector<double> v = to_doubles(base_cast(in.v, GG_TYPE_F32));
    std::vector<double> exact(got.size()), bounds(got.size());
    for (int64_t row = 0; row < c.batch * c.heads * c.queries; ++row) {
        const int64_t query = row % c.queries;
        const int64_t first_key = row / c.queries / (c.heads / c.kv_heads) * c.keys;
        double* mean = &exact[row * c.value_size];
        // The scores are small enough to need no shift.
        double total = c.sinks ? std::exp(in.sinks.value(row / c.queries % c.heads)) : 0, most = 0;
        const int64_t end = c.causal ? c.keys - c.queries + query + 1 : c.keys;
        for (int64_t key = c.window > 0 ? std::max<int64_t>(0, end - c.window) : 0; key < end;
             ++key) {
            const double bias = mask[query * c.keys + key];
            if (bias == -HUGE_VAL) continue;
            double score = 0, magnitude = std::fabs(bias);
            for (int64_t i = 0; i < c.key_size; ++i) {
                const double term = kAttentionScale * q[row * c.key_size + i] *
                                    k[(first_key + key) * c.key_size + i];
                score += term;
                magnitude += std::fabs(term);
            }
            if (c.softcap > 0) score = c.softcap * std::tanh(score / c.softcap);
            const double weight = std::exp(score + bias);
            total += weight;
            most = std::max(most, magnitude);
            for (int64_t i = 0; i < c.value_size; ++i) {
                mean[i] += weight * v[(first_key + key) * c.value_size + i];
            }
        }
        for (int64_t i = 0; i < c.value_size && total > 0; ++i) {
            mean[i] /= total;
            bounds[row * c.value_size + i] =
                2e-5 + 2.0 * (c.key_size + (c.softcap > 0 ? 10 : 2)) * 0x1p-24 * most;
        }
    }
    check_close(got, exact, bounds);
}

void check_attention(const AttentionCase& c, Random& random, uint64_t& results_hash) {
    const Case scope(text("attention of %s on %s, %" PRId64 " heads on %" PRId64 ", %" PRId64
                          " queries on %" PRId64 " keys, sizes %" PRId64 " and %" PRId64
                          ", causal %d, mask %d, window %" PRId64 ", softcap %g, sinks %d",
                          gg_type_name(c.q_type), gg_type_name(c.kv_type), c.heads, c.kv_heads,
                          c.queries, c.keys, c.key_size, c.value_size, c.causal,
                          static_cast<int>(c.mask), c.window, c.softcap, c.sinks));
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
    GG_EXPECT(status_with([](auto& a) { a.window = 1; }) == GG_ERROR_ARGUMENT);
    GG_EXPECT(status_with([](auto& a) { a.causal = 1, a.window = -1; }) == GG_ERROR_ARGUMENT);
    GG_EXPECT(status_with([](auto& a) { a.softcap = -1; }) == GG_ERROR_ARGUMENT);
    GG_EXPECT(status_with([](auto& a) { a.softcap = NAN; }) == GG_ERROR_ARGUMENT);
    GG_EXPECT(status_with([](auto& a) { a.kv_type = GG_TYPE_Q8_0; }) == GG_ERROR_ARGUMENT);
    for (const gg_type bad : {GG_TYPE_E5M2, GG_TYPE_Q5_0, GG_TYPE_INVALID}) {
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

constexpr MaskKind kMaskKinds[] = {MaskKind::kNone, MaskKind::kBoolean, MaskKind::kFloat};

uint64_t test_attention_options() {
    Random random(43);
    uint64_t results_hash = 0;
    // Windows that begin at many places in a tile, for rows that are few and many.
    for (int64_t n = 0; n < 12; ++n) {
        check_attention(
            {1, 2, 1, 1 + n % 3 * 5, 250 + 29 * n, 5, 3, GG_TYPE_F32, gg_type(n / 3 % 3), true,
             kMaskKinds[n % 4 % 3], 1 + n * n * 2, n % 2 * 1.5F, n % 5 < 2},
            random, results_hash);
    }
    for (const gg_type type : {GG_TYPE_Q8_0, GG_TYPE_Q4_0}) {
        for (const int64_t heads : {1, 2, 3, 4, 5, 6, 7, 13}) {
            check_attention(
                {1, heads, 1, 1, heads == 4 ? 150 : 1 + heads * 11 % 37, 32 + heads % 2 * 32,
                 64 - heads % 3 / 2 * 32, GG_TYPE_F32, type, true, kMaskKinds[heads % 3]},
                random, results_hash);
        }
        check_attention(
            {2, 2, 2, 3, 20, 32, 32, GG_TYPE_BF16, type, true, MaskKind::kNone, 9, 30, true},
            random, results_hash);
    }
    // Threads share the keys of a window.
    check_attention(
        {1, 1, 1, 1, 3900, 2, 2, GG_TYPE_F32, GG_TYPE_F16, true, MaskKind::kNone, 3400, 0, true},
        random, results_hash);
    return results_hash;
}

}  // namespace

// A quick run does the same cases, so that its hash is the same.
void test_attention() {
    Random random(40);
    uint64_t results_hash = 0;
    for (const gg_type type : kComputeTypeList) {
        for (int64_t n = 1; n <= 34; ++n) {
            const gg_type q_type = n % 4 == 0 ? type : GG_TYPE_F32;
            check_attention({1, 1, 1, 1 + n % 14, 1 + n * 5 % 37, n, 1 + n * 11 % 70, q_type, type,
                             n % 2 == 0, kMaskKinds[n % 3]},
                            random, results_hash);
        }
        for (const MaskKind mask : kMaskKinds) {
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
    const uint64_t options_hash = test_attention_options();
    if (!has_fma(gg_cpu_isa())) return;
    print_hash("attention", results_hash);
    print_hash("attention_options", options_hash);
}

}  // namespace gg::test
