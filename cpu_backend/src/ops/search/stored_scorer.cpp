// Scores a table that is read where it lies.
//
// Every metric starts from linear's products. For "cosine" and "l2", they and the rows' lengths
// only rule rows out, with room for their rounding. The few that are left get a score of their own.
//
// For many queries a tile is widened once, and a Screen picks the products that are worth having.
// Each has the same bits whether it is worked out alone or with all the others.
#include <cfloat>
#include <utility>
#include <vector>

#include "ops/converter.h"
#include "ops/product/stored_weight.h"
#include "ops/search/scorer.h"
#include "ops/search/screen.h"
#include "runtime/schedule.h"

namespace gg::ops {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);
constexpr int64_t kMostQueryBytes = int64_t{4} << 20;
constexpr int64_t kLeastScreenedRows = 1024;
constexpr int64_t kLeastWideRows = 24;
constexpr int64_t kDotQueries = 16;  // in one call, so that linear takes its form for few
static_assert(kDotQueries < kLeastTiledRows);
constexpr int64_t kCachedTileBytes = int64_t{256} << 10;  // of a tile that is read twice

float* floats(char* p) { return reinterpret_cast<float*>(p); }

// A vector of zeros stays as it is.
void scale_to_unit_length(float* values, int64_t d) {
    if (std::all_of(values, values + d, [](float value) { return value == 0; })) return;
    const double factor = 1 / std::sqrt(square_of(values, d));
    for (int64_t i = 0; i < d; i++) values[i] = static_cast<float>(values[i] * factor);
}

class StoredScorer final : public Scorer {
public:
    StoredScorer(const View& table, gg_metric metric, const RowArray& queries, int64_t wanted,
                 bool selective)
        : rows_(table, 1), weight_(table), queries_(queries), metric_(metric), job_(weight_.job()) {
        const int64_t padded = round_up(job_.k, kPlainBlock);
        job_.x_stride = padded * kFloatBytes + kCacheLine;
        job_.m = std::clamp<int64_t>(kMostQueryBytes / job_.x_stride, 1, wanted);
        // This choice changes bits, so the length of the table has no part in it.
        widens_ = Screen::pays(queries.rows(), job_.k);
        // A transposed table has sums of its own order, which `where` must not change.
        job_.transposed &= metric == GG_METRIC_DOT && !widens_;
        lists_rows = selective && !job_.transposed;
        gathers_ = lists_rows || (!job_.transposed && !rows_.has_dense_rows());
        const bool rereads = gathers_ || (metric != GG_METRIC_DOT && job_.m > 1);
        plan_tiles(job_.m, widens_   ? std::max(kLeastWideRows, kCachedTileBytes / job_.x_stride)
                           : rereads ? kCachedTileBytes / (rows_.row_bytes() + 1) + 1
                                     : INT64_MAX);
        if (widens_ && rows_.rows() >= kLeastScreenedRows) {
            screen_ = std::make_unique<Screen>(most_queries, tile_rows, padded);
        }
        job_.y_stride = product_stride_;
        wide_queries_ = ScratchMemory(most_queries * job_.x_stride);
        job_.x = wide_queries_.data();
        query_squares_.resize(most_queries);

        const auto reserve = [&](int64_t bytes) {
            return std::exchange(scratch_bytes, scratch_bytes + round_up(bytes, kCacheLine));
        };
        reserve(product_bytes());
        squares_at_ = reserve(product_stride_);
        wide_row_at_ = reserve(job_.x_stride);
        column_at_ = reserve(2 * most_queries * kFloatBytes);
        gathered_at_ = reserve(gathers_ ? tile_rows * rows_.row_bytes() : 0);
        wide_tile_at_ = reserve(widens_ ? tile_rows * job_.x_stride : 0);
        kernel_at_ = reserve(screen_   ? screen_->scratch_bytes()
                             : widens_ ? 0
                                       : gg::scratch_bytes(job_));
    }

    void take_queries(Caller& caller, Range queries) override {
        job_.m = queries.count;
        Schedule(caller, 0).run(1, 0, [&](int64_t, int64_t, char*) {
            read_as_float32(queries_, queries, {0, job_.k}, wide_queries_.data(), job_.x_stride);
            for (int64_t q = 0; q < queries.count; q++) {
                float* query = floats(wide_queries_.data() + q * job_.x_stride);
                if (metric_ == GG_METRIC_COSINE) scale_to_unit_length(query, job_.k);
                if (metric_ == GG_METRIC_L2) query_squares_[q] = square_of(query, job_.k);
            }
            pad(wide_queries_.data(), queries.count);
        });
        if (screen_) screen_->take_queries(caller, {job_.x, job_.x_stride, job_.m});
    }

    void score(const Tile& tile, Shortlist* lists, char* scratch) const override {
        Linear job = job_for(tile, scratch);
        if (widens_) widen_tile(job, scratch + wide_tile_at_);
        if (metric_ != GG_METRIC_DOT || screen_) {
            kernels_.measure[job.weight_type]({job.x, job.weight, job.weight_stride, job.n, job.k,
                                               products_of(job, 0), floats(scratch + squares_at_),
                                               job.far_prefetch});
        }
        if (widens_) {
            if (!screen_ || !multiply_survivors(tile, job, lists, scratch)) multiply_all(job);
        } else if (metric_ == GG_METRIC_DOT || job.m > 1) {
            weight_.multiply(job, scratch + kernel_at_);
        }
        if (metric_ != GG_METRIC_DOT) mend_extreme_rows(job, scratch);
        for (int64_t q = 0; q < job.m; q++) {
            if (metric_ == GG_METRIC_DOT) offer_products(tile, products_of(job, q), lists[q]);
            if (metric_ == GG_METRIC_COSINE) offer_cosines(tile, job, q, lists[q], scratch);
            if (metric_ == GG_METRIC_L2) offer_distances(tile, job, q, lists[q], scratch);
        }
    }

private:
    static float* products_of(const Linear& job, int64_t query) {
        return floats(job.y + query * job.y_stride);
    }

    Linear job_for(const Tile& tile, char* scratch) const {
        Linear job = job_;
        job.y = scratch;
        weight_.choose(job, tile.rows, {0, job.k});
        char* buffer = scratch + gathered_at_;
        if (!tile.listed) {
            if (gathers_) weight_.gather(job, tile.rows, {0, job.k}, buffer);
            return job;
        }
        constexpr int64_t kRowsAhead = 4;
        const int64_t bytes = job.weight_stride = rows_.row_bytes();
        job.weight = buffer;
        for (int64_t i = 0; i < job.n; i++, buffer += bytes) {
            if (!rows_.has_dense_rows()) {
                rows_.read({tile.listed[i], 1}, {0, rows_.width()}, buffer);
                continue;
            }
            const char* later = rows_.row(tile.listed[std::min(i + kRowsAhead, job.n - 1)]);
            for (int64_t at = 0; at < std::min(bytes, kBytesAhead); at += kCacheLine) {
                __builtin_prefetch(later + at);
            }
            std::copy_n(rows_.row(tile.listed[i]), bytes, buffer);
        }
        return job;
    }

    // Fills float32 rows with zeros to the end of their last block.
    void pad(char* rows, int64_t count) const {
        for (int64_t i = 0; job_.k % kPlainBlock != 0 && i < count; i++) {
            float* row = floats(rows + i * job_.x_stride);
            std::fill(row + job_.k, row + round_up(job_.k, kPlainBlock), 0.0F);
        }
    }

    void widen_tile(Linear& job, char* buffer) const {
        job.widen({job.weight, nullptr, buffer, job.k, job.n, job.weight_stride, 0, job.x_stride,
                   false, 8 * job.weight_stride});
        pad(buffer, job.n);
        job.weight = buffer;
        job.weight_stride = job.x_stride;
        job.weight_type = GG_TYPE_F32;
        job.widen = active_kernels().cast.widen[GG_TYPE_F32];
    }

    void multiply_part(Linear job, Range queries, Range rows) const {
        job.x += queries.first * job.x_stride;
        job.weight += rows.first * job.weight_stride;
        job.y += queries.first * job.y_stride + rows.first * kFloatBytes;
        job.m = queries.count;
        job.n = rows.count;
        multiply_floats_(job);
    }

    void multiply_all(const Linear& job) const {
        for (int64_t q = 0; q < job.m; q += kDotQueries) {
            multiply_part(job, {q, std::min(kDotQueries, job.m - q)}, {0, job.n});
        }
    }

    // The other products become -inf, which clears no bar. False if too many survive.
    bool multiply_survivors(const Tile& tile, const Linear& job, const Shortlist* lists,
                            char* scratch) const {
        char* screening = scratch + kernel_at_;
        for (int64_t q = 0; q < job.m; q++) {
            Screen::Bar bar = {lists[q].bar(), 0};
            if (metric_ == GG_METRIC_COSINE) bar = {0, cosine_below(bar.constant)};
            if (metric_ == GG_METRIC_L2) bar.constant = product_below(q, bar.constant);
            screen_->set_bar(q, bar, screening);
        }
        const auto [pairs, count] = screen_->survivors(
            {job.weight, job.weight_stride, job.n}, floats(scratch + squares_at_),
            metric_ == GG_METRIC_L2 ? share_of_square() : 0, screening);
        if (pairs == nullptr) return false;
        for (int64_t q = 0; q < job.m; q++) std::fill_n(products_of(job, q), job.n, -INFINITY);
        for (const Screen::Pair* pair = pairs; pair < pairs + count; pair++) {
            if (tile.allowed(tile.id(pair->row)))
                multiply_part(job, {pair->query, 1}, {pair->row, 1});
        }
        return true;
    }

    char* widened_row(const Linear& job, int64_t i, char* scratch) const {
        job.widen({job.weight + i * job.weight_stride, nullptr, scratch + wide_row_at_, job.k});
        return scratch + wide_row_at_;
    }

    // Rows whose squares float32 can't be trusted with: zeros, NaNs, and the tiny and the huge.
    void mend_extreme_rows(const Linear& job, char* scratch) const {
        float* squares = floats(scratch + squares_at_);
        const float least = metric_ == GG_METRIC_COSINE ? kLeastSquare : 0;
        const auto is_sound = [=](float square) {
            return int{square >= least} & int{square <= kMostSquare};
        };
        int all_sound = 1;
        for (int64_t i = 0; i < job.n; i++) all_sound &= is_sound(squares[i]);
        float* column = floats(scratch + column_at_);
        for (int64_t i = 0; all_sound == 0 && i < job.n; i++) {
            if (is_sound(squares[i]) != 0) continue;
            if (metric_ == GG_METRIC_COSINE) {
                char* row = widened_row(job, i, scratch);
                scale_to_unit_length(floats(row), job.k);
                kernels_.measure[GG_TYPE_F32](
                    {row, job.x, job.x_stride, job.m, job.k, column, column + job.m});
            } else {
                std::fill_n(column, job.m, INFINITY);  // which no bar rules out
            }
            squares[i] = 1;
            for (int64_t q = 0; q < job.m; q++) products_of(job, q)[i] = column[q];
        }
    }

    static float cosine_below(float bar) { return bar - 0x1p-20F; }

    // No distance is below trust * (|q|^2 + |row|^2) - 2 * product.
    double trust() const { return 1 - static_cast<double>(job_.k + 64) * 0x1p-22; }
    float share_of_square() const { return static_cast<float>(trust() / 2); }
    // What product - share_of_square() * |row|^2 must exceed, or NaN.
    float product_below(int64_t query, float bar) const {
        const double square = query_squares_[query];
        if (trust() < 0.75 || square > kMostSquare) return NAN;
        const double underflow = static_cast<double>(job_.k + 1) * 0x1p-126;
        return static_cast<float>((trust() * square - underflow - distance_of(bar)) / 2);
    }

    void offer_cosines(const Tile& tile, const Linear& job, int64_t query, Shortlist& list,
                       char* scratch) const {
        const Sieve sieve = {products_of(job, query), floats(scratch + squares_at_), job.n, 0, 0};
        const auto aim = [](float bar) { return cosine_below(bar) * std::abs(cosine_below(bar)); };
        list.sift(kernels_.by_angle, sieve, aim, [&](int64_t i) {
            if (!tile.allowed(tile.id(i))) return;
            const double cosine = sieve.products[i] / std::sqrt(double{sieve.squares[i]});
            list.offer(static_cast<float>(std::clamp(cosine, -1.0, 1.0)), tile.id(i));
        });
    }

    void offer_distances(const Tile& tile, const Linear& job, int64_t query, Shortlist& list,
                         char* scratch) const {
        const Sieve sieve = {products_of(job, query), floats(scratch + squares_at_), job.n, 0,
                             share_of_square()};
        const auto aim = [&](float bar) { return product_below(query, bar); };
        list.sift(kernels_.by_distance, sieve, aim, [&](int64_t i) {
            if (!tile.allowed(tile.id(i))) return;
            const char* x = job.x + query * job.x_stride;
            const char* row = job.weight_type == GG_TYPE_F32 ? job.weight + i * job.weight_stride
                                                             : widened_row(job, i, scratch);
            double distance = kernels_.distance(x, row, job.k, 1);
            if (distance < 0x1p-90) distance = kernels_.distance(x, row, job.k, 0x1p60F) * 0x1p-120;
            if (distance > FLT_MAX) distance = kernels_.distance(x, row, job.k, 0x1p-80F) * 0x1p160;
            list.offer(nearness_of(distance), tile.id(i));
        });
    }

    RowArray rows_;
    StoredWeight weight_;
    const RowArray& queries_;
    gg_metric metric_;
    Linear job_;
    const SearchKernels& kernels_ = active_kernels().search;
    void (*multiply_floats_)(const Linear&) = active_kernels().linear.multiply[GG_TYPE_F32];
    bool gathers_;
    bool widens_;
    std::unique_ptr<Screen> screen_;
    ScratchMemory wide_queries_;
    std::vector<double> query_squares_;
    // Where things lie in scratch, after the products.
    int64_t squares_at_, wide_row_at_, column_at_, gathered_at_, wide_tile_at_, kernel_at_;
};

}  // namespace

std::unique_ptr<Scorer> stored_scorer(const View& table, gg_metric metric, const RowArray& queries,
                                      int64_t most_queries, bool selective) {
    return std::make_unique<StoredScorer>(table, metric, queries, most_queries, selective);
}

}  // namespace gg::ops
