// top_k and search, against float64 on the stored values.
#include <numeric>

#include "suites/suites.h"
#include "support/activations.h"
#include "support/expected.h"
#include "support/inputs.h"
#include "support/products.h"

namespace gg::test {
namespace {

constexpr int64_t kNoId = -7;

// The ids of the best k allowed, where higher is better.
std::vector<int64_t> best_of(const std::vector<double>& scores, int64_t k) {
    std::vector<int64_t> ids(scores.size());
    std::iota(ids.begin(), ids.end(), 0);
    std::stable_sort(ids.begin(), ids.end(), [&](int64_t a, int64_t b) {
        return scores[a] > scores[b] || (std::isnan(scores[b]) && !std::isnan(scores[a]));
    });
    ids.resize(k, kNoId);
    return ids;
}

void check_top_k(gg_type type, int64_t cols, int64_t k, Edge edge, Random& random) {
    const Case scope(text("top %" PRId64 " of %" PRId64 " %s", k, cols, gg_type_name(type)));
    Array x(type);
    for (int64_t i = 0; i < 2 * cols; i++) {
        x.push(random.below(9) == 0 ? NAN : static_cast<double>(random.below(99) - 80));
    }
    const Matrix src(x, 2, edge, 3);
    Array values(type, 2 * k);
    std::vector<int64_t> ids(2 * k, kNoId);
    GG_EXPECT(gg_cpu_top_k(src.data(), type, src.stride(), values.data(), ids.data(), 2, cols, k) ==
              GG_OK);
    const std::vector<double> all = to_doubles(x);
    const std::vector<int64_t> expected = best_of({all.begin() + cols, all.end()}, k);
    GG_EXPECT(std::equal(expected.begin(), expected.end(), ids.begin() + k));
    for (int64_t i = 0; i < std::min(k, cols); i++) {
        GG_EXPECT(values.code(k + i) == x.code(cols + expected[i]));
    }
}

struct Search {
    static constexpr int64_t kBest = 4;

    int64_t n;
    Array queries, table;
    Matrix guarded;
    std::vector<unsigned char> where;
    Array scores;
    std::vector<int64_t> ids;
    gg_search_args args = {};

    Search(gg_type type, int64_t m, int64_t d, Edge edge, Random& random, int64_t rows = 75)
        : n(rows),
          queries(uniform(GG_TYPE_F16, m * d, -1, 1, random)),
          table(random_weight(type, n * d, random)),
          guarded(table, n, edge, 1),
          where(n, 1),
          scores(GG_TYPE_F32, m * kBest),
          ids(m * kBest, kNoId) {
        args.size = sizeof args;
        args.queries = queries.data();
        args.query_type = queries.type();
        args.query_row_bytes = d * queries.width();
        args.table = guarded.data();
        args.table_type = type;
        args.table_row_bytes = guarded.stride();
        args.where = where.data();
        args.scores = reinterpret_cast<float*>(scores.data());
        args.ids = ids.data();
        args.m = m;
        args.n = n;
        args.d = d;
        args.k = kBest;
    }

    void check(gg_metric metric) {
        args.metric = metric;
        int64_t found = 0;
        GG_EXPECT(gg_cpu_search(&args, &found) == GG_OK && found == kBest);
        const std::vector<double> x = to_doubles(queries);
        const std::vector<double> values = to_doubles(base_cast(table, GG_TYPE_F32));
        const auto d = static_cast<double>(args.d);
        for (int64_t q = 0; q < args.m; q += 10) {
            std::vector<double> exact(n), bounds(n);
            for (int64_t r = 0; r < n; r++) {
                double dot = 0, size = 0, xx = 0, ww = 0;
                for (int64_t i = 0; i < args.d; i++) {
                    const double a = x[q * args.d + i], b = values[r * args.d + i];
                    dot += a * b;
                    size += std::abs(a * b);
                    xx += a * a;
                    ww += b * b;
                }
                const double each[] = {dot, dot / std::sqrt(xx * ww), 2 * dot - xx - ww};
                const double errors[] = {(d + 2) * 0x1p-24 * size, (d + 4) * 0x1p-23,
                                         -1e-4 * each[GG_METRIC_L2]};
                exact[r] = where[r] != 0 ? each[metric] : NAN;
                bounds[r] = errors[metric];
            }
            const std::vector<int64_t> best = best_of(exact, kBest);
            for (int64_t i = 0; i < kBest; i++) {
                const int64_t id = ids[q * kBest + i];
                const double score =
                    scores.value(q * kBest + i) * (metric == GG_METRIC_L2 ? -1 : 1);
                GG_EXPECT(std::abs(score - exact.at(id)) <= bounds[id]);
                GG_EXPECT(std::abs(score - exact[best[i]]) <= bounds[id] + bounds[best[i]]);
            }
        }
    }
};

void check_table(gg_type type, int64_t d, Random& random) {
    for (const int64_t m : {1, 2, 21}) {
        if (quick_run && m > 1 && type != GG_TYPE_F16) continue;
        const Case scope(text("%" PRId64 " queries on %s", m, gg_type_name(type)));
        Search search(type, m, d, kEdges[m == 2 ? 0 : 1], random);
        for (const gg_metric metric : {GG_METRIC_DOT, GG_METRIC_COSINE, GG_METRIC_L2}) {
            search.check(metric);
        }
        for (int64_t r = 0; r < search.n; r++) search.where[r] = r % 5 == 4 ? 2 : 0;
        search.check(GG_METRIC_L2);
    }
}

void check_packed_table() {
    Random random(41);  // its own, so that --quick hashes the same cases
    uint64_t bits = 0;
    for (const gg_compute compute : {GG_COMPUTE_F32, GG_COMPUTE_INT8}) {
        const Case scope("a packed table");
        Search search(GG_TYPE_Q8_0, 11, 64, Edge::kBack, random);
        gg_search_args& args = search.args;
        gg_packed* packed = nullptr;
        GG_EXPECT(gg_cpu_pack(args.table, args.table_type, GG_WEIGHT_NK, args.table_row_bytes,
                              args.n, args.d, compute, &packed) == GG_OK);
        args.packed = packed;
        int64_t found = 0;
        GG_EXPECT(gg_cpu_search(&args, &found) == GG_ERROR_ARGUMENT);  // with a table too
        args.table = nullptr;
        if (compute == GG_COMPUTE_F32) search.check(GG_METRIC_DOT);
        GG_EXPECT(gg_cpu_search(&args, &found) == GG_OK);
        bits = hash(search.scores,
                    bits + std::accumulate(search.ids.begin(), search.ids.end(), found));
        args.metric = GG_METRIC_COSINE;
        GG_EXPECT(gg_cpu_search(&args, &found) == GG_ERROR_ARGUMENT);
        gg_cpu_packed_free(packed);
    }
    if (has_fma(gg_cpu_isa())) print_hash("search", bits);
}

void check_search_refusals(Random& random) {
    const Case scope("search's arguments");
    Search search(GG_TYPE_F16, 2, 5, Edge::kBack, random);
    int64_t found = kNoId;
    const auto status_after = [&](void (*change)(gg_search_args&)) {
        gg_search_args args = search.args;
        change(args);
        return gg_cpu_search(&args, &found);
    };
    using Args = gg_search_args;
    GG_EXPECT(status_after([](Args& a) { a.size--; }) == GG_ERROR_ARGUMENT);
    GG_EXPECT(status_after([](Args& a) { a.k = -1; }) == GG_ERROR_ARGUMENT);
    GG_EXPECT(status_after([](Args& a) { a.metric = gg_metric(3); }) == GG_ERROR_ARGUMENT);
    GG_EXPECT(status_after([](Args& a) { a.table = nullptr; }) == GG_ERROR_ARGUMENT);
    GG_EXPECT(status_after([](Args& a) { a.ids = nullptr; }) == GG_ERROR_ARGUMENT);
    GG_EXPECT(status_after([](Args& a) { a.table_type = GG_TYPE_Q8_0; }) == GG_ERROR_ARGUMENT);
    GG_EXPECT(status_after([](Args& a) { a.table_type = GG_TYPE_F64; }) == GG_ERROR_TYPE);
    GG_EXPECT(status_after([](Args& a) { a.query_type = GG_TYPE_INVALID; }) == GG_ERROR_TYPE);
    GG_EXPECT(found == kNoId && search.ids[0] == kNoId);
    GG_EXPECT(status_after([](Args& a) { a.n = 1; }) == GG_OK && found == 1);
    GG_EXPECT(search.ids[Search::kBest] == 0 && search.ids[1] == kNoId);
}

}  // namespace

void test_search() {
    Random random(40);
    for (const gg_type type : kFloatTypeList) {
        if (type == GG_TYPE_F64) continue;
        for (const int64_t cols : {1, 17, 64, 131, 700}) {
            for (const Edge edge : kEdges) check_top_k(type, cols, 3, edge, random);
        }
        check_table(type, 77, random);
    }
    for (const gg_type type : kBlockTypeList) {
        check_table(type, std::max<int64_t>(64, gg_type_block_values(type)), random);
    }
    {
        const Case scope("enough queries and rows to be screened");
        Search(GG_TYPE_F16, 49, 70, Edge::kBack, random, 1700).check(GG_METRIC_COSINE);
    }
    check_packed_table();
    check_search_refusals(random);
}

}  // namespace gg::test
