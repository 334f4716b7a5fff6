// What scorers share, and the one for a packed table.
#include "ops/search/scorer.h"

#include <cfloat>
#include <cstring>

#include "dispatch/dispatch.h"
#include "ops/product/packed_plan.h"
#include "ops/product/packed_rows.h"

namespace gg::ops {
namespace {

class PackedScorer final : public Scorer {
public:
    PackedScorer(const gg_packed& table, const RowArray& queries, int64_t wanted)
        : queries_(queries) {
        queries_.add(table);
        const int64_t batch =
            rows_in_batch(queries.rows(), queries_.row_bytes(), queries_.strip_rows());
        plan_tiles(std::min(wanted, batch), INT64_MAX, queries_.column_step());
        scratch_bytes = product_bytes() + packed_scratch_bytes(most_queries);
        prepared_ = ScratchMemory(most_queries * queries_.row_bytes());
    }

    void take_queries(Caller& caller, Range queries) override {
        queries_.prepare(caller, queries, {prepared_.data(), most_queries});
        count_ = queries.count;
    }

    void score(const Tile& tile, Shortlist* lists, char* scratch) const override {
        queries_.multiply(0, {prepared_.data(), most_queries}, {0, count_}, tile.rows,
                          {scratch, product_stride_}, scratch + product_bytes());
        for (int64_t q = 0; q < count_; q++) {
            offer_products(tile, reinterpret_cast<float*>(scratch + q * product_stride_), lists[q]);
        }
    }

private:
    PackedRows queries_;
    ScratchMemory prepared_;
    int64_t count_ = 0;
};

// Its own inverse.
float counted_down(float value) {
    uint32_t bits = 0;
    std::memcpy(&bits, &value, sizeof bits);
    bits = 0x7F7FFFFF - bits;
    std::memcpy(&value, &bits, sizeof bits);
    return value;
}

}  // namespace

float nearness_of(double distance) {
    return distance <= FLT_MAX ? counted_down(static_cast<float>(distance))
                               : -static_cast<float>(distance * 0x1p-160);
}

float distance_of(float nearness) {
    if (std::isnan(nearness)) return -nearness;
    return nearness >= 0 ? counted_down(nearness) : INFINITY;
}

void Scorer::plan_tiles(int64_t queries, int64_t most_rows, int64_t step) {
    constexpr int64_t kProducts = 32768;
    constexpr int64_t kLongestTile = 8192;
    most_queries = queries;
    tile_rows = std::min(most_rows, std::clamp(kProducts / queries, 2 * step, kLongestTile));
    if (tile_rows > step) tile_rows -= tile_rows % step;
    // The extra line keeps the queries' rows out of each other's sets of the cache.
    product_stride_ = round_up(tile_rows * int64_t{sizeof(float)}, kCacheLine) + kCacheLine;
}

void Scorer::offer_products(const Tile& tile, const float* products, Shortlist& list) {
    list.sift(
        active_kernels().search.by_product, {products, nullptr, tile.rows.count, 0, 0},
        [](float bar) { return bar; },
        [&](int64_t i) {
            if (tile.allowed(tile.id(i))) list.offer(products[i], tile.id(i));
        });
}

std::unique_ptr<Scorer> packed_scorer(const gg_packed& table, const RowArray& queries,
                                      int64_t most_queries) {
    return std::make_unique<PackedScorer>(table, queries, most_queries);
}

}  // namespace gg::ops
