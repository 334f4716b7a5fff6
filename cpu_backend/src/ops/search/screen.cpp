#include "ops/search/screen.h"

#include <cmath>

#include "dispatch/dispatch.h"
#include "dispatch/features.h"
#include "formats/q8_0.h"
#include "ops/product/packed_rows.h"
#include "runtime/schedule.h"
#include "runtime/scratch.h"

namespace gg::ops {
namespace {

constexpr int64_t kBlockBytes = Q8_0::kFormat.bytes;
// A survivor takes about as long as this many pairs do when all are multiplied.
constexpr int64_t kCostOfSurvivor = 8;
// Queries are rounded at this length, where their blocks' scales lie well within fp16.
constexpr double kQueryLength = 4096;

bool is_sound(double square) { return square >= kLeastSquare && square <= kMostSquare; }

}  // namespace

double square_of(const float* values, int64_t d) {
    double sums[4] = {};
    int64_t i = 0;
    for (; i + 4 <= d; i += 4) {
        for (int j = 0; j < 4; j++) sums[j] += double{values[i + j]} * values[i + j];
    }
    for (; i < d; i++) sums[0] += double{values[i]} * values[i];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

bool Screen::pays(int64_t queries, int64_t width) {
    const bool has_byte_dots =
        (active_kernels().features & (kAvxVnni | kAvx512Vnni | kDotprod)) != 0;
    return has_byte_dots && queries >= 48 && width >= 64 && width <= 16384;
}

Screen::Screen(int64_t most_queries, int64_t most_rows, int64_t width)
    : width_(width),
      line_bytes_(round_up(most_queries * int64_t{sizeof(float)}, kCacheLine) + kCacheLine),
      units_(most_queries),
      slacks_(most_queries),
      products_at_(2 * line_bytes_),
      prepared_at_(products_at_ + most_rows * line_bytes_),
      pairs_at_(prepared_at_ +
                round_up(most_rows * (width / kPlainBlock) *
                             active_kernels().packed_int8.method(GG_TYPE_Q8_0)->prepared_bytes,
                         kCacheLine)),
      kernel_at_(
          pairs_at_ +
          round_up(most_rows * most_queries / kCostOfSurvivor * int64_t{sizeof(Pair)}, kCacheLine)),
      scratch_bytes_(kernel_at_ + packed_scratch_bytes(most_rows + 1)) {}

void Screen::take_queries(Caller& caller, Vectors queries) {
    const int64_t row_bytes = width_ / kPlainBlock * kBlockBytes;
    const ScratchMemory blocks(queries.count * row_bytes);
    const Schedule plan(caller, 2 * static_cast<double>(queries.count * width_));
    plan.run(queries.count, 0, [&](int64_t begin, int64_t end, char*) {
        for (int64_t q = begin; q < end; q++) {
            round_query(q, reinterpret_cast<const float*>(queries.data + q * queries.stride),
                        blocks.data() + q * row_bytes);
        }
    });
    gg_packed* packed = nullptr;
    pack(caller, LocalView(blocks.data(), GG_TYPE_Q8_0, {queries.count, width_}), false,
         GG_COMPUTE_INT8, packed);
    queries_.reset(packed);
}

// By Cauchy and Schwarz, a product is off by at most |row| times the sum of three things: the
// length of what the query loses here; that of its blocks' sums of magnitudes over 250, from the
// bound of "int8"; and an allowance for all that is rounded in float32.
void Screen::round_query(int64_t query, const float* values, char* blocks) {
    const double square = square_of(values, width_);
    if (!is_sound(square)) {
        std::fill_n(blocks, width_ / kPlainBlock * kBlockBytes, 0);
        units_[query] = slacks_[query] = NAN;
        return;
    }
    const double length = std::sqrt(square);
    const double unit = units_[query] = static_cast<float>(length / kQueryLength);
    double lost = 0;
    double magnitudes = 0;
    for (int64_t first = 0; first < width_; first += kPlainBlock, blocks += kBlockBytes) {
        const float* block = values + first;
        float largest = 0;
        for (int64_t i = 0; i < kPlainBlock; i++) largest = std::max(largest, std::abs(block[i]));
        // With its floor the scale is normal, and so near enough that no code passes 127.
        const gg_fp16_t scale = gg_fp32_to_fp16(static_cast<float>(largest / unit / 127 + 0x1p-14));
        blocks[0] = static_cast<char>(scale & 0xFF);
        blocks[1] = static_cast<char>(scale >> 8);
        const double step = gg_fp16_to_fp32(scale) * unit;
        const double per_step = 1 / step;
        int sum = 0;
        for (int64_t i = 0; i < kPlainBlock; i++) {
            const int code = static_cast<int>(block[i] * per_step + 128.5) - 128;
            blocks[2 + i] = static_cast<char>(code);
            sum += std::abs(code);
            lost += (block[i] - code * step) * (block[i] - code * step);
        }
        magnitudes += (sum * step) * (sum * step);
    }
    const double allowance = static_cast<double>(width_ + 64) * 0x1p-21;
    slacks_[query] =
        static_cast<float>(std::sqrt(lost) + std::sqrt(magnitudes) / 250 + allowance * length);
}

void Screen::set_bar(int64_t query, Bar bar, char* scratch) const {
    reinterpret_cast<float*>(scratch)[query] = bar.constant;
    reinterpret_cast<float*>(scratch + line_bytes_)[query] = slacks_[query] - bar.per_length;
}

void Screen::multiply(Vectors rows, char* scratch) const {
    const LocalView view(rows.data, GG_TYPE_F32, {rows.count, width_}, {rows.stride});
    const RowArray array(view, 1);
    PackedRows x(array);
    x.add(*queries_);
    const PackedRows::Held held = {scratch + prepared_at_, rows.count};
    x.prepare({0, rows.count}, held, 0, nullptr);
    x.multiply(0, held, {0, rows.count}, {0, queries_->n()}, {scratch + products_at_, line_bytes_},
               scratch + kernel_at_);
}

Screen::Pairs Screen::survivors(Vectors rows, const float* squares, float share,
                                char* scratch) const {
    const int64_t queries = queries_->n();
    const auto* bars = reinterpret_cast<const float*>(scratch);
    const auto* slopes = reinterpret_cast<const float*>(scratch + line_bytes_);
    int64_t open = 0;
    for (int64_t q = 0; q < queries; q++) open += std::isunordered(bars[q], slopes[q]) ? 1 : 0;
    if (open * kCostOfSurvivor > queries) return {};

    multiply(rows, scratch);
    const auto next = active_kernels().search.by_estimate;
    auto* pairs = reinterpret_cast<Pair*>(scratch + pairs_at_);
    const int64_t most = rows.count * queries / kCostOfSurvivor;
    int64_t count = 0;
    for (int64_t row = 0; row < rows.count; row++) {
        const Estimates estimates = {
            reinterpret_cast<const float*>(scratch + products_at_ + row * line_bytes_),
            units_.data(),
            slopes,
            bars,
            queries,
            is_sound(squares[row]) ? std::sqrt(squares[row]) : NAN,
            share * squares[row]};
        for (int64_t q = 0; (q = next(estimates, q)) < queries; q++) {
            if (count == most) return {};
            pairs[count++] = {static_cast<int32_t>(row), static_cast<int32_t>(q)};
        }
    }
    return {pairs, count};
}

}  // namespace gg::ops
