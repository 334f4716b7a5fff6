#include "ops/search.h"

#include "api/call.h"
#include "ops/packed.h"

using namespace gg;

gg_status gg_cpu_top_k(const void* src, gg_type type, int64_t src_row_bytes, void* values,
                       int64_t* indices, int64_t rows, int64_t cols, int64_t k) {
    const LocalView x(src, type, {rows, cols}, {src_row_bytes});
    const LocalView best(values, type, {rows, k});
    const LocalView places(indices, Integers::kSigned, sizeof *indices, {rows, k});
    return call<ops::top_k>(x, k, Given(best, {&x, &places}), Given(places, {}));
}

gg_status gg_cpu_search(const gg_search_args* args, int64_t* found) {
    if (args == nullptr || args->size != sizeof *args || found == nullptr) return GG_ERROR_ARGUMENT;
    const gg_search_args& a = *args;
    if (static_cast<unsigned>(a.metric) > GG_METRIC_L2) return GG_ERROR_ARGUMENT;
    if (a.packed != nullptr && (a.table != nullptr || a.n != a.packed->n())) {
        return GG_ERROR_ARGUMENT;
    }
    if (!is_compute_type(a.query_type) || (!a.packed && !is_in(a.table_type, kWeights))) {
        return GG_ERROR_TYPE;
    }
    const LocalView queries(a.queries, a.query_type, {a.m, a.d}, {a.query_row_bytes});
    const LocalView table(a.table, a.packed ? GG_TYPE_F32 : a.table_type, {a.packed ? 0 : a.n, a.d},
                          {a.table_row_bytes});
    if (table.malformed()) return GG_ERROR_ARGUMENT;
    const LocalView where(a.where, Integers::kBoolean, 1, {a.n});
    const LocalView scores(a.scores, GG_TYPE_F32, {a.m, a.k});
    const LocalView ids(a.ids, Integers::kSigned, sizeof *a.ids, {a.m, a.k});
    const ops::Search request = {queries, table, a.packed, if_given(where), a.k, a.metric};
    return call<ops::search>(request, Given(scores, {&queries, &ids}), Given(ids, {}), *found);
}
