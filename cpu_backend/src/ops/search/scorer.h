// How search meets a table: a batch of queries with a tile of its rows.
#pragma once

#include <memory>

#include "array/row_array.h"
#include "ops/search.h"
#include "ops/search/shortlist.h"

namespace gg::ops {

// The rows that `where` allows.
class Allowed {
public:
    explicit Allowed(const View& where)
        : flags_(where.present() ? where.data : nullptr), stride_(flags_ ? where.strides[0] : 0) {}

    bool operator()(int64_t row) const { return flags_ == nullptr || flags_[row * stride_] != 0; }

private:
    const char* flags_;
    int64_t stride_;
};

// Some neighbouring rows, or else the rows.count that are listed in rising order.
struct Tile {
    Range rows;
    const int64_t* listed;
    Allowed allowed;

    int64_t id(int64_t i) const { return listed ? listed[i] : rows.first + i; }
};

// Shortlists hold "l2"'s distances as floats that are higher for nearer rows. Those that float32
// holds count down from its largest number, and keep every bit. The rest lie below zero, so that
// they keep their order, though they come back as infinity.
float nearness_of(double distance);
float distance_of(float nearness);

class Scorer {
public:
    // Tiles of neighbours are whole multiples of this, where a table has no better step.
    static constexpr int64_t kRowStep = 64;

    Scorer() = default;
    Scorer(const Scorer&) = delete;
    Scorer& operator=(const Scorer&) = delete;
    virtual ~Scorer() = default;

    virtual void take_queries(Caller& caller, Range queries) = 0;

    // Offers each query's scores to its list, where higher is better. Threads may call this at
    // once, each with a KernelScope, and lists and scratch_bytes of its own.
    virtual void score(const Tile& tile, Shortlist* lists, char* scratch) const = 0;

    int64_t most_queries = 0;
    int64_t tile_rows = 0;
    int64_t scratch_bytes = 0;
    bool lists_rows = false;  // its tiles must be listed

protected:
    // Sizes the tiles so that the products of this many queries stay in the cache.
    void plan_tiles(int64_t queries, int64_t most_rows, int64_t step = kRowStep);
    int64_t product_bytes() const { return most_queries * product_stride_; }
    static void offer_products(const Tile& tile, const float* products, Shortlist& list);

    int64_t product_stride_ = 0;  // in bytes
};

// Both need their arguments to outlive them. `selective` says that few rows are allowed.
std::unique_ptr<Scorer> stored_scorer(const View& table, gg_metric metric, const RowArray& queries,
                                      int64_t most_queries, bool selective);
std::unique_ptr<Scorer> packed_scorer(const gg_packed& table, const RowArray& queries,
                                      int64_t most_queries);

}  // namespace gg::ops
