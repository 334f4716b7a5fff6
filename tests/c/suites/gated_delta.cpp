// gated_delta against float64, between guard pages, and its hash for comparing instruction sets.
#include <cinttypes>
#include <cmath>

#include "suites/suites.h"
#include "support/activations.h"
#include "support/expected.h"
#include "support/inputs.h"
#include "support/matrix.h"

namespace gg::test {
namespace {

struct DeltaCase {
    int64_t batch, heads, key_heads, tokens, key_size, value_size;
    gg_type key_type, value_type;

    int64_t all_heads() const { return batch * heads; }
};

// All dense.
struct DeltaArrays {
    Array q, k, v, decay, beta, state;
};

constexpr float kDeltaScale = 0.3F;

// No key is longer than 1, and one decay clears a state.
DeltaArrays delta_inputs(const DeltaCase& c, Random& random) {
    const int64_t keys = c.batch * c.key_heads * c.tokens * c.key_size;
    const int64_t gates = c.all_heads() * c.tokens;
    const double longest = 0.99 / std::sqrt(double(c.key_size));
    DeltaArrays in = {
        uniform(c.key_type, keys, -2, 2, random),
        uniform(c.key_type, keys, -longest, longest, random),
        uniform(c.value_type, gates * c.value_size, -2, 2, random),
        Array(),
        uniform(GG_TYPE_F32, gates, 0, 1, random),
        uniform(GG_TYPE_F32, c.all_heads() * c.key_size * c.value_size, -1, 1, random)};
    for (int64_t i = 0; i < gates; ++i) in.decay.push(i == 6 ? -HUGE_VAL : random.between(-1, 0));
    return in;
}

struct DeltaResults {
    Array out, state;
};

// In calls of `step` tokens.
DeltaResults run_delta(const DeltaCase& c, const DeltaArrays& in, Edge edge, int64_t padding,
                       int64_t step) {
    const int64_t key_rows = c.batch * c.key_heads * c.tokens, rows = c.all_heads() * c.tokens;
    const Matrix q(in.q, key_rows, edge, padding), k(in.k, key_rows, edge, padding);
    const Matrix v(in.v, rows, edge, padding);
    const Matrix out(all_nan(c.value_type, in.v.size()), rows, edge, padding);
    const Matrix decay(in.decay, rows, edge, 4 * padding), beta(in.beta, rows, edge);
    const Matrix state(in.state, c.all_heads() * c.key_size, edge, 4 * padding);
    gg_gated_delta_args args = {};
    args.size = sizeof args;
    q.set_strides(args.q_strides, c.key_heads, c.tokens);
    k.set_strides(args.k_strides, c.key_heads, c.tokens);
    v.set_strides(args.v_strides, c.heads, c.tokens);
    decay.set_strides(args.decay_strides, c.heads, c.tokens);
    beta.set_strides(args.beta_strides, c.heads, c.tokens);
    state.set_strides(args.state_strides, c.heads, c.key_size);
    out.set_strides(args.out_strides, c.heads, c.tokens);
    args.state = (float*)state.data();
    args.batch = c.batch;
    args.heads = c.heads;
    args.key_heads = c.key_heads;
    args.key_size = c.key_size;
    args.value_size = c.value_size;
    args.key_type = c.key_type;
    args.value_type = c.value_type;
    args.scale = kDeltaScale;
    for (int64_t first = 0; first < c.tokens; first += step) {
        const auto from = [=](const Matrix& m) { return m.data() + first * m.stride(); };
        args.q = from(q);
        args.k = from(k);
        args.v = from(v);
        args.decay = (const float*)from(decay);
        args.beta = (const float*)from(beta);
        args.out = from(out);
        args.tokens = std::min(step, c.tokens - first);
        GG_EXPECT(gg_cpu_gated_delta(&args) == GG_OK);
    }
    return {out.read(), state.read()};
}

void check_delta_values(const DeltaCase& c, const DeltaArrays& in, const DeltaResults& got) {
    const std::vector<double> q = to_doubles(in.q), k = to_doubles(in.k), v = to_doubles(in.v);
    const std::vector<double> beta = to_doubles(in.beta);
    std::vector<double> keep = to_doubles(in.decay), state = to_doubles(in.state);
    for (double& factor : keep) factor = std::exp(factor);
    std::vector<double> exact(v.size()), bounds(v.size()), state_bounds(state.size());
    const int64_t d = c.key_size, dv = c.value_size;
    for (int64_t column = 0; column < c.all_heads() * dv; ++column) {
        const int64_t head = column / dv, first = head * d * dv + column % dv;
        double drift = 0;
        for (int64_t t = 0; t < c.tokens; ++t) {
            const int64_t row = head * c.tokens + t, at = row * dv + column % dv;
            const int64_t key = (head / (c.heads / c.key_heads) * c.tokens + t) * d;
            double recalled = 0, squares = 0, q_squares = 0;
            for (int64_t i = 0; i < d; ++i) {
                const double s = state[first + i * dv] *= keep[row];
                recalled += k[key + i] * s;
                squares += s * s;
                q_squares += q[key + i] * q[key + i];
            }
            for (int64_t i = 0; i < d; ++i) {
                state[first + i * dv] += k[key + i] * beta[row] * (v[at] - recalled);
                exact[at] += kDeltaScale * q[key + i] * state[first + i * dv];
            }
            drift = keep[row] * drift +
                    double(d + 10) * 0x1p-24 * (std::sqrt(squares) + std::fabs(v[at]));
            bounds[at] = 2 * kDeltaScale * std::sqrt(q_squares) * drift;
        }
        for (int64_t i = 0; i < d; ++i) state_bounds[first + i * dv] = drift;
    }
    check_close(got.out, exact, bounds);
    check_close(got.state, state, state_bounds);
}

void check_delta(const DeltaCase& c, Random& random, uint64_t& results_hash) {
    const Case scope(text("gated_delta of %s and %s, %" PRId64 " heads on %" PRId64 ", %" PRId64
                          " tokens, sizes %" PRId64 " and %" PRId64,
                          gg_type_name(c.key_type), gg_type_name(c.value_type), c.heads,
                          c.key_heads, c.tokens, c.key_size, c.value_size));
    const DeltaArrays in = delta_inputs(c, random);
    const DeltaResults whole = run_delta(c, in, Edge::kBack, 0, c.tokens);
    check_delta_values(c, in, whole);
    results_hash = hash(whole.state, hash(whole.out, results_hash));

    GG_EXPECT(gg_cpu_set_threads(3) == GG_OK);
    const DeltaResults pieces = run_delta(c, in, Edge::kFront, 3, 1 + random.below(2));
    GG_EXPECT(gg_cpu_set_threads(thread_count) == GG_OK);
    GG_EXPECT(same_bits(pieces.out, whole.out) && same_bits(pieces.state, whole.state));
}

void test_delta_statuses() {
    const float one = 1;
    float out = 7, state = 7;
    gg_gated_delta_args good = {};
    good.size = sizeof good;
    good.q = good.k = good.v = good.decay = good.beta = &one;
    good.state = &state;
    good.out = &out;
    good.batch = good.heads = good.key_heads = good.tokens = good.key_size = good.value_size = 1;
    const auto status_with = [&](auto change) {
        gg_gated_delta_args args = good;
        change(args);
        return gg_cpu_gated_delta(&args);
    };
    GG_EXPECT(gg_cpu_gated_delta(nullptr) == GG_ERROR_ARGUMENT);
    GG_EXPECT(status_with([](auto& a) { a.size = 8; }) == GG_ERROR_ARGUMENT);
    GG_EXPECT(status_with([](auto& a) { a.state = nullptr; }) == GG_ERROR_ARGUMENT);
    GG_EXPECT(status_with([](auto& a) { a.beta = nullptr; }) == GG_ERROR_ARGUMENT);
    GG_EXPECT(status_with([](auto& a) { a.scale = NAN; }) == GG_ERROR_ARGUMENT);
    GG_EXPECT(status_with([](auto& a) { a.key_heads = 2; }) == GG_ERROR_ARGUMENT);
    for (const gg_type bad : {GG_TYPE_E5M2, GG_TYPE_Q8_0, GG_TYPE_INVALID}) {
        GG_EXPECT(status_with([=](auto& a) { a.key_type = bad; }) == GG_ERROR_TYPE);
        GG_EXPECT(status_with([=](auto& a) { a.value_type = bad; }) == GG_ERROR_TYPE);
    }
    GG_EXPECT(status_with([](auto& a) { a.tokens = -1; }) == GG_OK);
    GG_EXPECT(out == 7 && state == 7);
}

}  // namespace

// A quick run does the same cases, so that its hash is the same.
void test_gated_delta() {
    Random random(41);
    uint64_t results_hash = 0;
    for (int64_t n = 1; n <= 34; ++n) {
        check_delta({1, 1, 1, 1 + n % 4, n, 1 + n * 11 % 70, gg_type(n % 3), gg_type(n / 3 % 3)},
                    random, results_hash);
    }
    check_delta({2, 4, 2, 3, 5, 32, GG_TYPE_F32, GG_TYPE_F32}, random, results_hash);
    // More tokens and more columns than one turn of the kernel takes.
    check_delta({1, 1, 1, 67, 3, 33, GG_TYPE_BF16, GG_TYPE_BF16}, random, results_hash);
    check_delta({1, 2, 1, 2, 18, 160, GG_TYPE_F32, GG_TYPE_F32}, random, results_hash);
    test_delta_statuses();
    if (has_fma(gg_cpu_isa())) print_hash("gated_delta", results_hash);
}

}  // namespace gg::test
