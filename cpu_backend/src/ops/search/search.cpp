// search: threads take the table tile by tile, each with its own shortlists, which are then merged.
// No score depends on its tile, and the order of results is total, so no cut changes one.
#include "ops/search.h"

#include <atomic>
#include <cstring>
#include <vector>

#include "ops/checks.h"
#include "ops/packed.h"
#include "ops/search/scorer.h"
#include "runtime/schedule.h"
#include "runtime/scratch.h"

namespace gg::ops {
namespace {

// The table is read once for each batch of queries. Long lists make batches smaller.
constexpr int64_t kMostQueries = 256;
constexpr int64_t kEnoughQueries = 48;
constexpr int64_t kListBytes = int64_t{8} << 20;
// With at most one row in this many allowed, they are gathered and the others aren't read.
constexpr int64_t kSelective = 3;

void check(const Search& request, Shape table) {
    const View& queries = request.queries;
    const View& where = request.where;
    require_type("queries", queries, kComputable);
    require_type("table", request.table, kWeights);
    require_rows("queries", queries);
    if (table.ndim != 2) {
        refuse(GG_ERROR_ARGUMENT, "table has shape ", table, ", but it must be 2-D: (n, d)");
    }
    if (table.dims[1] != queries.width()) {
        refuse(GG_ERROR_ARGUMENT, "queries has shape ", queries.dimensions(),
               " and table has shape ", table, "; expected one width: (..., d) and (n, d)");
    }
    if (request.packed != nullptr && request.metric != GG_METRIC_DOT) {
        refuse(GG_ERROR_ARGUMENT, R"(table is packed, and so takes only metric="dot". Scale its )",
               "rows to unit length before packing, or pass the table that it was made from");
    }
    if (where.present() && (where.ndim != 1 || where.shape[0] != table.dims[0])) {
        refuse(GG_ERROR_ARGUMENT, "where has shape ", where.dimensions(), ", but table has ",
               table.dims[0], " rows; expected one boolean for each");
    }
}

int64_t count_allowed(const View& where, int64_t rows) {
    if (!where.present()) return rows;
    int64_t count = 0;
    if (where.dense) {
        for (int64_t i = 0; i < rows; i++) count += where.data[i] != 0 ? 1 : 0;
    } else {
        const Allowed allowed(where);
        for (int64_t i = 0; i < rows; i++) count += allowed(i) ? 1 : 0;
    }
    return count;
}

class Finder {
public:
    Finder(const Search& request, const RowArray& queries, int64_t rows, int64_t allowed, int64_t k)
        : request_(request),
          allowed_(request.where),
          rows_(rows),
          candidates_(allowed),
          k_(k),
          list_bytes_(Shortlist::bytes(k, allowed)) {
        const int64_t most = std::clamp(kListBytes / list_bytes_, kEnoughQueries, kMostQueries);
        const int64_t batch = divide_up(queries.rows(), divide_up(queries.rows(), most));
        scorer_ = request.packed ? packed_scorer(*request.packed, queries, batch)
                                 : stored_scorer(request.table, request.metric, queries, batch,
                                                 allowed <= rows / kSelective);
    }

    int64_t most_queries() const { return scorer_->most_queries; }

    void run(Caller& caller, Range queries, const RowArray& scores, const RowArray& ids) {
        const auto m = static_cast<double>(queries.count);
        const auto d = static_cast<double>(request_.queries.width());
        const auto scored = static_cast<double>(scorer_->lists_rows ? candidates_ : rows_);
        const double sorting = 100 * m * static_cast<double>(k_);
        const Schedule plan(caller, scored * (d + 8) * (0.04 + 0.01 * m) + sorting);
        const int64_t span = span_for(plan.threads);
        const int64_t workers = std::min<int64_t>(plan.threads, divide_up(rows_, span));

        const ScratchMemory entries(workers * queries.count * list_bytes_);
        std::vector<Shortlist> lists;
        lists.reserve(workers * queries.count);
        for (int64_t i = 0; i < workers * queries.count; i++) {
            lists.emplace_back(entries.data() + i * list_bytes_, k_, candidates_);
        }

        scorer_->take_queries(caller, queries);
        std::atomic<int64_t> next{0};
        const int64_t id_bytes = round_up(scorer_->tile_rows * 8, kCacheLine);
        plan.run(workers, id_bytes + scorer_->scratch_bytes,
                 [&](int64_t worker, int64_t, char* scratch) {
                     for (int64_t first = 0;
                          (first = next.fetch_add(span)) < rows_ && !caller.interrupted();) {
                         score({first, std::min(span, rows_ - first)},
                               &lists[worker * queries.count], reinterpret_cast<int64_t*>(scratch),
                               scratch + id_bytes);
                     }
                 });

        Schedule(caller, sorting).run(queries.count, 0, [&](int64_t begin, int64_t end, char*) {
            for (int64_t q = begin; q < end; q++) {
                for (int64_t w = 1; w < workers; w++) lists[q].merge(lists[w * queries.count + q]);
                lists[q].sort();
                write(lists[q], scores.row(queries.first + q), ids.row(queries.first + q));
            }
        });
    }

private:
    // How many of the table's rows a thread takes at a time: about a tile's worth.
    int64_t span_for(int threads) const {
        const int64_t tile = scorer_->tile_rows * (scorer_->lists_rows ? rows_ / candidates_ : 1);
        if (threads == 1) return tile;
        return std::min(tile, round_up(divide_up(rows_, int64_t{4} * threads), Scorer::kRowStep));
    }

    void score(Range span, Shortlist* lists, int64_t* listed, char* scratch) const {
        int64_t row = span.first;
        if (!scorer_->lists_rows) {
            while (row < span.end() && !allowed_(row)) row++;
            if (row < span.end()) scorer_->score({span, nullptr, allowed_}, lists, scratch);
            return;
        }
        while (row < span.end()) {
            int64_t count = 0;
            for (; row < span.end() && count < scorer_->tile_rows; row++) {
                listed[count] = row;
                count += allowed_(row) ? 1 : 0;
            }
            if (count > 0) scorer_->score({{0, count}, listed, allowed_}, lists, scratch);
        }
    }

    void write(const Shortlist& list, char* scores, char* ids) const {
        for (const Shortlist::Entry& entry : list) {
            const float score =
                request_.metric == GG_METRIC_L2 ? distance_of(entry.score) : entry.score;
            std::memcpy(scores, &score, sizeof score);
            std::memcpy(ids, &entry.id, sizeof entry.id);
            scores += sizeof score;
            ids += sizeof entry.id;
        }
    }

    const Search& request_;
    Allowed allowed_;
    int64_t rows_;
    int64_t candidates_;
    int64_t k_;
    int64_t list_bytes_;
    std::unique_ptr<Scorer> scorer_;
};

}  // namespace

void search(Caller& caller, const Search& request, Output& scores, Output& ids, int64_t& found) {
    const OwnedShape table =
        request.packed ? OwnedShape(request.packed->dimensions()) : request.table.value_shape();
    check(request, table);
    const int64_t allowed = count_allowed(request.where, table.dims[0]);
    const int64_t k = checked_k(request.k, allowed);
    const int leading = request.queries.ndim - 1;
    OwnedShape shape(request.queries.dimensions().without_last());
    shape.append(k);
    const RowArray score_rows(scores.make(GG_TYPE_F32, shape), leading);
    const RowArray id_rows(ids.make(kIndexType, shape), leading);
    const RowArray queries(request.queries, leading);
    if (k > 0 && queries.rows() > 0) {
        Finder finder(request, queries, table.dims[0], allowed, k);
        const int64_t batches = divide_up(queries.rows(), finder.most_queries());
        for (int64_t i = 0; i < batches; i++) {
            finder.run(caller, part_of(queries.rows(), batches, i), score_rows, id_rows);
        }
    }
    found = k;
}

}  // namespace gg::ops
