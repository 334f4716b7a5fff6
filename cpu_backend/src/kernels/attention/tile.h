// The partial result of one tile of keys: scores, weights, and the mean of the values.
#pragma once

#include "kernels/attention/product.h"
#include "kernels/attention/weights.h"

namespace gg {
namespace {

// Up to here, rows read keys and values as they are stored, and memory sets the pace.
constexpr int64_t kFewRows = 2 * kTileRows;
static_assert(kTileRows <= kMostGroupRows);

// It leaves out the keys before every row's window. That turns the strands of a row's total, but
// sum_strands adds the same pairs however they are turned.
class Tile {
public:
    Tile(const Attention& job, const AttentionLayout& layout, int64_t first_key, Partial result)
        : job_(job),
          layout_(layout),
          result_(result),
          rows_(reinterpret_cast<AttentionRow*>(job.scratch + layout.rows)),
          first_key_(larger(first_key, rows_[0].start)),
          end_key_(first_key + kTileKeys),
          factors_(reinterpret_cast<float*>(job.scratch + layout.factors)),
          few_(kReadsNarrowPanels && job.rows <= kFewRows &&
               (!has_blocks(job.kv_type) ||
                (job.k.column_stride == 1 && job.v.column_stride == 1))) {}

    void attend() {
        count_ = find_visible();
        if (count_ == 0) return see_nothing(0, job_.rows);
        make_panels();
        if (few_) {
            next_values_ = ahead_in(job_.v, first_key_, job_.value_size);
            next_keys_ = ahead_in(job_.k, end_key_, job_.key_size);
        }
        for (int64_t first = 0; first < job_.rows;) {
            const Group group = group_at(first);
            if (!few_) fetch_for(group);
            if (group.end == 0) {
                see_nothing(group.first, group.rows);
            } else {
                score(group);
                weigh(group);
                average(group);
            }
            first += group.rows;
        }
    }

private:
    // The rows that one block of registers holds, and the keys that any of them sees.
    struct Group {
        int64_t first, rows, begin, end;
    };

    void make_panels() {
        char* staged = job_.scratch + layout_.staged;
        char* keys_home = job_.scratch + layout_.keys;
        char* values_home = job_.scratch + layout_.values;
        const Matrix k = from_row(job_.k, first_key_), v = from_row(job_.v, first_key_);
        if (!has_blocks(job_.kv_type)) {
            keys_ = make_panel(transposed(k), job_.kv_type, job_.key_size, count_, !few_, keys_home,
                               staged);
            values_ =
                make_panel(v, job_.kv_type, count_, job_.value_size, !few_, values_home, staged);
        } else if (few_) {
            char* scales = keys_home + job_.key_size / 4 * kScoreStride;
            keys_ = quad_panel(level_panel(k, job_.kv_type, count_, job_.key_size, staged, scales),
                               count_, job_.key_size, keys_home);
        } else {
            const Matrix wide = widen_blocks(job_, k, count_, job_.key_size, staged,
                                             4 * job_.key_size + kCacheLine);
            keys_ = make_panel(transposed(wide), GG_TYPE_F32, job_.key_size, count_, false,
                               keys_home, nullptr);
            values_ = wide_values();
        }
    }

    // Unpacking them sooner would wait for memory, which scoring has now fetched.
    Panel value_levels() const {
        char* staged = job_.scratch + layout_.staged;
        return level_panel(from_row(job_.v, first_key_), job_.kv_type, count_, job_.value_size,
                           staged, staged + kTileKeys * job_.value_size);
    }

    Panel wide_values() const {
        const Matrix wide =
            widen_blocks(job_, from_row(job_.v, first_key_), count_, job_.value_size,
                         job_.scratch + layout_.values, layout_.mean_stride + kCacheLine);
        return {wide.data, wide.row_stride, GG_TYPE_F32};
    }

    Group group_at(int64_t first) const {
        // The last two are evened out, since a thin one has too few sums to hide latency.
        const int64_t left = job_.rows - first;
        Group group = {first, left <= kTileRows ? left : smaller(kTileRows, divide_up(left, 2)),
                       kTileKeys, 0};
        for (int64_t r = first; r < first + group.rows; r++) {
            if (rows_[r].seen == 0) continue;
            group.begin = smaller(group.begin, rows_[r].unseen / kPaddedColumns * kPaddedColumns);
            group.end = larger(group.end, rows_[r].seen);
        }
        return group;
    }

    // Each group uses the same few rows of scratch, which stay in the first cache.
    float* scores_of(int64_t row) const {
        return reinterpret_cast<float*>(job_.scratch + layout_.scores + row * kScoreStride);
    }
    char* mean_of(int64_t row) const { return result_.means + row * layout_.mean_stride; }

    Ahead ahead_in(const Matrix& matrix, int64_t key, int64_t columns) const {
        const int64_t size = has_blocks(job_.kv_type) ? 1 : size_of(job_.kv_type);
        if (key >= job_.keys || matrix.column_stride != size) return {job_.scratch};
        return {matrix.data + key * matrix.row_stride, matrix.row_stride,
                row_bytes_of(job_.kv_type, columns)};
    }

    // Each group asks for its share of the next tile, or after the last one, for its results.
    void fetch_for(Group group) const {
        const int64_t next = end_key_;
        const int64_t keys = smaller(kTileKeys, rows_[job_.rows - 1].limit - next);
        const int64_t end = group.first + group.rows;
        if (keys <= 0) {
            const int64_t bytes = job_.value_size * size_of(job_.q_type);
            for (int64_t r = group.first; r < end; r++) fetch_row(rows_[r].out, bytes);
            return;
        }
        const int64_t last = next + keys * end / job_.rows;
        for (int64_t key = next + keys * group.first / job_.rows; key < last; key++) {
            fetch_row(job_.k.data + key * job_.k.row_stride,
                      row_bytes_of(job_.kv_type, job_.key_size));
            fetch_row(job_.v.data + key * job_.v.row_stride,
                      row_bytes_of(job_.kv_type, job_.value_size));
        }
    }

    static void fetch_row(const char* row, int64_t bytes) {
        for (int64_t at = 0; at < bytes; at += kCacheLine) prefetch(row, at);
    }

    // Returns the most keys that a row sees.
    int64_t find_visible() {
        const auto before_limit = [&](int64_t r) {
            return larger(0, smaller(end_key_, rows_[r].limit) - first_key_);
        };
        const int64_t count = before_limit(job_.rows - 1);
        auto* bias = reinterpret_cast<float*>(job_.scratch + layout_.bias);
        AttentionRow masked = {nullptr, nullptr, 0, 0, nullptr, 0, count};
        int64_t most = 0;
        for (int64_t r = 0; r < job_.rows; r++) {
            // Neighbours often share their mask.
            if (job_.mask_type != MaskType::kNone && rows_[r].mask != masked.mask) {
                masked.mask = rows_[r].mask;
                read_mask(job_, first_key_, count, bias + r * kTileKeys, masked);
            }
            rows_[r].bias = masked.bias;
            rows_[r].seen = smaller(masked.seen, before_limit(r));
            rows_[r].unseen = larger(0, rows_[r].start - first_key_);
            if (rows_[r].unseen >= rows_[r].seen) rows_[r].unseen = rows_[r].seen = 0;
            most = larger(most, rows_[r].seen);
        }
        return most;
    }

    void see_nothing(int64_t first, int64_t rows) const {
        for (int64_t r = first; r < first + rows; r++) {
            result_.largest[r] = kHidden;
            result_.total[r] = 0;
        }
        memset(mean_of(first), 0, rows * layout_.mean_stride);
    }

    void score(Group group) {
        const char* queries = job_.scratch + layout_.queries + group.first * layout_.query_stride;
        multiply({queries,
                  layout_.query_stride,
                  {keys_, 0, job_.key_size, group.begin},
                  bytes_of(scores_of(0) + group.begin),
                  kScoreStride,
                  nullptr,
                  few_ ? &next_values_ : nullptr},
                 group.rows, group.end - group.begin);
    }

    GG_KERNEL void weigh(Group group) const {
        float* largest = result_.largest + group.first;
        float* total = result_.total + group.first;
        const auto within = [&](int64_t begin, int64_t end) {
            for (int64_t r = 0; job_.softcap != 0 && r < group.rows; r++) {
                cap_scores(scores_of(r), begin, end, job_.softcap);
            }
            for (int64_t r = 0; r < group.rows; r++) {
                mask_scores(scores_of(r), rows_[group.first + r], begin, end);
                largest[r] = largest_score(scores_of(r) + begin, end - begin);
            }
            for (int64_t r = 0; r < group.rows; r++) {
                total[r] = weigh_scores(scores_of(r) + begin, end - begin, largest[r]);
                factors_[r] = 1 / (total[r] == 0 ? 1 : total[r]);
            }
        };
        const int64_t end = round_up(group.end, kStrands);
        // Constants unroll the loops of a whole tile.
        end - group.begin == kTileKeys ? within(0, kTileKeys) : within(group.begin, end);
    }

    void average(Group group) {
        if (values_.data == nullptr && has_blocks(job_.kv_type)) values_ = value_levels();
        const bool suspect = multiply({bytes_of(scores_of(0) + group.begin),
                                       kScoreStride,
                                       {values_, group.begin, group.end - group.begin, 0},
                                       mean_of(group.first),
                                       layout_.mean_stride,
                                       factors_,
                                       few_ ? &next_keys_ : nullptr},
                                      group.rows, layout_.mean_stride / 4);
        if (suspect && has_blocks(values_.type)) values_ = wide_values();
        for (int64_t r = 0; suspect && r < group.rows; r++) {
            with_format(values_.type, [&](auto format) {
                average_with_care<decltype(format)>(group.first + r, scores_of(r), factors_[r]);
            });
        }
    }

    // The same sums without the hidden keys, whose values may be NaN. A lane whose sum overflows
    // takes the one with weights that were divided first.
    template <class Format>
    GG_KERNEL void average_with_care(int64_t r, const float* weights, float factor) const {
        const AttentionRow& row = rows_[r];
        for (int64_t c = 0; c < layout_.mean_stride / 4; c += lanes()) {
            F32 sum = zero();
            F32 small_sum = zero();
            for (int64_t key = row.unseen; key < row.seen; key++) {
                if (row.bias != nullptr && row.bias[key] == kHidden) continue;
                const F32 value =
                    Format::load(values_.data + key * values_.stride + c * Format::kSize, Whole{});
                sum = fma(splat(weights[key]), value, sum);
                small_sum = fma(splat(weights[key] * factor), value, small_sum);
            }
            const F32 mean = mul(sum, splat(factor));
            Float32::store(mean_of(r) + 4 * c, select(not_finite(mean), small_sum, mean), Whole{});
        }
    }

    const Attention& job_;
    const AttentionLayout& layout_;
    Partial result_;
    AttentionRow* rows_;
    int64_t first_key_, end_key_;
    int64_t count_ = 0;  // the most keys that a row sees
    float* factors_;
    bool few_;
    Panel keys_ = {}, values_ = {};
    Ahead next_keys_, next_values_;
};

}  // namespace
}  // namespace gg
