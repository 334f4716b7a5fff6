// The attention kernels and their arguments. Strides are in bytes, and may be anything.
//
// Keys are cut into tiles at fixed positions. Each tile gives every query a partial result, and
// partial results merge pairwise, in a tree that depends on positions alone. A hidden tile changes
// nothing. So a query's bits depend neither on its neighbours nor on how keys are shared out.
#pragma once

#include "kernels/table.h"

namespace gg {

constexpr int64_t kTileKeys = 128;
// Rows of floats in scratch are padded to whole vectors of any instruction set, two at a time.
constexpr int64_t kPaddedColumns = 32;
// An extra cache line spreads a column over the cache's sets.
constexpr int64_t kScoreStride = 4 * kTileKeys + 64;
constexpr int64_t kMostGroupRows = 6;
constexpr int64_t kKeysPerQuestion = 8 * kTileKeys;

struct Matrix {
    const char* data;
    int64_t row_stride;
    int64_t column_stride;
    bool swapped;  // in the other byte order
};

// The (heads, queries, columns) that belong to one key head.
struct HeadGroup {
    char* data;
    int64_t head_stride;
    int64_t query_stride;
    int64_t column_stride;
    bool swapped;
};

enum class MaskType : uint8_t { kNone, kBool, kF64, kF32, kF16, kBF16 };

// Some rows against one head of keys and values. Row r is query r / heads of head r % heads.
struct Attention {
    HeadGroup q, mask, out;
    Matrix k, v;  // a row for each key
    gg_type q_type, kv_type;
    MapKernel widen;  // kv_type to float32
    MaskType mask_type;
    int64_t heads;
    int64_t keys, key_size, value_size;
    int64_t first_visible;  // query i sees first_visible + i keys, within 0 and `keys`
    int64_t window;         // of which the last so many count
    float scale;
    float softcap;      // or 0
    const char* sinks;  // a float32 for each of `heads`, or null
    int64_t first_row, rows;
    char* scratch;  // AttentionLayout's bytes, aligned to 64
    // Asked after each kKeysPerQuestion keys. If true, the rest are left out.
    bool (*interrupted)(void* caller);
    void* caller;
};

// The first key that a query's window holds.
static constexpr int64_t window_start(const Attention& job, int64_t query) {
    const int64_t end = job.first_visible + query < job.keys ? job.first_visible + query : job.keys;
    return end > job.window ? end - job.window : 0;
}

// What is known of a row within the tile at hand.
struct AttentionRow {
    const char* out;
    const char* mask;      // from the first key
    int64_t start;         // how many of all the keys come before its window
    int64_t limit;         // how many of all the keys come no later than its query
    const float* bias;     // the tile's part of the mask, or null where that changes nothing
    int64_t unseen, seen;  // the tile's keys before the first and from the second on are hidden
};

// Where things lie in scratch, in bytes.
struct AttentionLayout {
    int64_t padded_rows, query_stride, mean_stride;
    int64_t partial_bytes;
    int64_t rows, queries, bias, scores, factors, staged, keys, values, partials;
    int64_t bytes;
};

static constexpr AttentionLayout attention_layout(int64_t rows, int64_t keys, int64_t key_size,
                                                  int64_t value_size) {
    AttentionLayout at = {};
    at.padded_rows = round_up(rows, 16);
    at.query_stride = 4 * round_up(key_size, kPaddedColumns) + 64;
    at.mean_stride = 4 * round_up(value_size, kPaddedColumns);
    at.partial_bytes = 2 * 4 * at.padded_rows + rows * at.mean_stride;
    int64_t levels = 1;
    for (int64_t tiles = 1; tiles * kTileKeys < keys; tiles *= 2) levels++;
    const int64_t key_bytes = round_up(key_size, 8) * kScoreStride;
    const int64_t value_bytes = kTileKeys * (at.mean_stride + 64);
    const int64_t widest_row =
        at.query_stride > at.mean_stride + 64 ? at.query_stride : at.mean_stride + 64;
    const auto take = [&at](int64_t bytes) {
        at.bytes += round_up(bytes, 64);
        return at.bytes - round_up(bytes, 64);
    };
    at.rows = take(rows * static_cast<int64_t>(sizeof(AttentionRow)));
    at.queries = take(rows * at.query_stride);
    at.factors = take(2 * 4 * at.padded_rows);
    at.scores = take(kMostGroupRows * kScoreStride);
    at.keys = take(key_bytes);
    at.staged = take(key_bytes > kTileKeys * widest_row ? key_bytes : kTileKeys * widest_row);
    at.values = take(value_bytes);
    at.bias = take(rows * 4 * kTileKeys);
    at.partials = take(levels * at.partial_bytes);
    return at;
}

struct AttentionKernels {
    void (*attend)(const Attention&);
    // For threads that share a row's keys. Part i is the keys from i * span on, where the span is
    // kTileKeys times a power of two. Parts take AttentionLayout's partial_bytes each, and those
    // before `first` are left out.
    void (*attend_part)(const Attention&, int64_t span, int64_t first, int64_t index, char* parts);
    void (*join_parts)(const Attention&, int64_t first, int64_t count, char* parts);
};

}  // namespace gg
