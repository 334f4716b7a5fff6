// expert_linear. A thread gathers the rows of x that chose one expert, multiplies them as linear
// would, and scatters the sums.
#include "ops/ids.h"
#include "ops/product/expert_plan.h"
#include "ops/product/packed_plan.h"
#include "ops/product/packed_rows.h"
#include "ops/product/stored_weight.h"
#include "runtime/schedule.h"

namespace gg::ops {
namespace {

// Of one fork and join, so that the plan stays small.
constexpr int64_t kMostChoices = int64_t{1} << 16;
// This many rows repay expanding an expert's weights, and still fit the second cache.
constexpr int64_t kMostBandRows = 128;

// The operands, by choice.
class Choices {
public:
    Choices(const View& x, const View& bias, const View& y)
        : x_(x, x.ndim - 1),
          bias_(bias, 1),
          y_(y, y.ndim - 1),
          sharing_(x_.rows() == y_.rows() ? 1 : y.shape[y.ndim - 2]) {}

    int64_t n() const { return y_.width(); }
    int64_t k() const { return x_.width(); }

    // Puts some values of a band's rows of x in dense rows of float32.
    void gather(const Band& band, Range rows, Range values, char* dst) const {
        for (int64_t r = 0; r < rows.count; r++) {
            read_as_float32(x_, {band.choices[rows.first + r] / sharing_, 1}, values,
                            dst + 4 * r * values.count, 0);
        }
    }

    static int64_t buffer_bytes(int64_t rows, int64_t columns) {
        return round_up(4 * (rows + 1) * columns, kCacheLine);
    }

    // Writes a share of y, at most `step` columns at a time. multiply(columns, sums) makes them.
    template <class Multiply>
    void write(const Band& band, Range share, int64_t step, char* buffer, Multiply multiply) const {
        for (int64_t first = share.first; first < share.end(); first += step) {
            const Range columns = {first, std::min(step, share.end() - first)};
            Sums sums = {buffer, 4 * columns.count};
            if (bias_.view().present()) {
                char* bias = buffer + band.rows * sums.stride;
                read_as_float32(bias_, {band.expert, 1}, columns, bias, 0);
                sums.bias = bias;
            }
            multiply(columns, sums);
            for (int64_t r = 0; r < band.rows; r++) {
                y_.write({band.choices[r], 1}, columns, buffer + r * sums.stride);
            }
        }
    }

private:
    RowArray x_, bias_, y_;
    int64_t sharing_;  // choices for each row of x
};

// The two kinds of weight. Each describes its work, makes room for a plan's, and does a share.

class PackedExperts {
public:
    PackedExperts(const Choices& choices, const gg_packed& weight)
        : choices_(choices), weight_(weight) {}

    ExpertWorkload workload() const {
        const PackedMatrix usual(weight_, 0);
        // However an expert is multiplied, a prepared row is no larger than one of float32.
        const int64_t rows = rows_in_batch(kMostBandRows, 4 * choices_.k(), 1);
        return {rows, choices_.n(), usual.method.column_step, kEagerness * usual.fetching(),
                kEagerness * usual.each_row()};
    }

    int64_t make_room(const std::vector<Band>& bands) {
        int64_t rows = 0, sums = 0, prepared = 0, strip = 0;
        for (const Band& band : bands) {
            const PackedMatrix expert(weight_, band.expert);
            rows = std::max(rows, band.rows);
            sums = std::max(sums, Choices::buffer_bytes(band.rows, step_of(band, expert)));
            prepared = std::max(prepared, band.rows * expert.prepared_row_bytes());
            strip = std::max(strip, expert.strip_rows(band.rows));
        }
        sums_at_ = packed_scratch_bytes(rows);
        prepared_at_ = sums_at_ + sums;
        gathered_at_ = prepared_at_ + round_up(prepared, kCacheLine);
        return gathered_at_ + 4 * strip * choices_.k();
    }

    void multiply(const Band& band, Range share, char* scratch) const {
        const PackedMatrix expert(weight_, band.expert);
        const int64_t k = choices_.k(), strip = expert.strip_rows(band.rows);
        char* prepared = scratch + prepared_at_;
        for (int64_t first = 0; first < band.rows && k > 0; first += strip) {
            const int64_t rows = std::min(strip, band.rows - first);
            choices_.gather(band, {first, rows}, {0, k}, scratch + gathered_at_);
            expert.method.prepare({scratch + gathered_at_, 4 * k, GG_TYPE_F32, rows, k,
                                   prepared + first * expert.prepared_row_bytes()});
        }
        choices_.write(band, share, step_of(band, expert), scratch + sums_at_,
                       [&](Range columns, const Sums& sums) {
                           expert.multiply(prepared, band.rows, strip, columns, sums, scratch);
                       });
    }

private:
    int64_t step_of(const Band& band, const PackedMatrix& expert) const {
        return std::min(choices_.n(), buffered_columns(band.rows, expert.method.column_step));
    }

    const Choices& choices_;
    const gg_packed& weight_;
    int64_t sums_at_ = 0, prepared_at_ = 0, gathered_at_ = 0;
};

class StoredExperts {
public:
    StoredExperts(const Choices& choices, const View& weight)
        : choices_(choices), weight_(weight) {}

    ExpertWorkload workload() const {
        const double weights =
            static_cast<double>(choices_.n()) * static_cast<double>(choices_.k());
        return {kMostBandRows, choices_.n(), StoredWeight::kColumnStep,
                StoredWeight::kNanosecondsToFetch * weights,
                StoredWeight::kNanosecondsPerRow * weights};
    }

    static int64_t make_room(const std::vector<Band>& /*bands*/) {
        return kSumsAt + Choices::buffer_bytes(kMostBandRows, StoredWeight::kBufferRows);
    }

    void multiply(const Band& band, Range share, char* scratch) const {
        const StoredWeight expert(weight_.at(band.expert));
        // Long rows of the weight come from memory faster than slices of them do.
        const int64_t slices = expert.needs_buffer() ? 1 : StoredWeight::kBufferRows / band.rows;
        const int64_t depth = slices * StoredWeight::kBufferColumns;
        bool holds_x = false;
        choices_.write(band, share, StoredWeight::kBufferRows, scratch + kSumsAt,
                       [&](Range columns, const Sums& sums) {
                           expert.multiply_in_slices(
                               band.rows, columns, depth, sums, scratch, scratch + kBuffersAt,
                               [&](Linear& job, Range values, char* buffer) {
                                   if (!holds_x) choices_.gather(band, {0, job.m}, values, buffer);
                                   holds_x = values.count == choices_.k();
                                   job.x = buffer;
                                   job.x_stride = 4 * values.count;
                               });
                       });
    }

private:
    static constexpr int64_t kBuffersAt = kLinearScratchBytes;
    static constexpr int64_t kSumsAt = kBuffersAt + StoredWeight::kBuffersBytes;

    const Choices& choices_;
    const View& weight_;
};

template <class Experts>
void multiply_chosen(Caller& caller, Experts experts, const Ids& ids, int64_t count,
                     int64_t limit) {
    const ExpertWorkload work = experts.workload();
    std::vector<int64_t> chosen;
    for (int64_t first = 0; first < count; first += kMostChoices) {
        chosen.clear();
        ids.in_batches(first, std::min(count, first + kMostChoices), limit,
                       [&](const int64_t* batch, Range positions) {
                           chosen.insert(chosen.end(), batch, batch + positions.count);
                       });
        ExpertPlan plan(chosen, first, work);
        const Schedule schedule(caller, plan.nanoseconds());
        schedule.run(plan.cut_for(schedule.threads), experts.make_room(plan.bands()),
                     [&](int64_t begin, int64_t end, char* scratch) {
                         plan.for_each_share(begin, end, [&](const Band& band, Range columns) {
                             experts.multiply(band, columns, scratch);
                         });
                     });
    }
}

[[gnu::noinline]] const View& make_result(const View& x, const Affine& affine, const View& ids,
                                          Output& output) {
    require_type("x", x, kComputable);
    require_type("weight", *affine.stored, kWeights);
    require_type("bias", *affine.bias, kComputable);
    const OwnedShape values = affine.shape();
    const Shape weight = values, rows = x.dimensions(), chosen = ids.dimensions();
    if (weight.ndim != 3) {
        refuse(GG_ERROR_ARGUMENT, "weight has shape ", weight,
               ", but it must be 3-D: (experts, n, k)",
               weight.ndim == 2 ? ". For one matrix, call linear" : "");
    }
    const bool one_more_axis = chosen.ndim > 0 && rows.ndim == chosen.ndim + 1;
    if (!one_more_axis || rows.without_last(2) != chosen.without_last() ||
        (rows.without_last() != chosen && rows.dims[rows.ndim - 2] != 1)) {
        const bool lacks_axis = chosen.ndim > 0 && rows.ndim == chosen.ndim;
        refuse(GG_ERROR_ARGUMENT, "x has shape ", rows, " and ids has shape ", chosen,
               "; expected (..., top, k) or (..., 1, k), and (..., top)",
               lacks_axis ? ". For one row to serve every choice, pass x[..., None, :]" : "");
    }
    if (weight.dims[2] != x.width()) {
        refuse(GG_ERROR_ARGUMENT, "x has shape ", rows, " and weight has shape ", weight,
               "; expected (..., k) and (experts, n, k)",
               weight.dims[1] == x.width()
                   ? ". For a weight stored as (experts, k, n), pass weight.swapaxes(1, 2)"
                   : "");
    }
    if (affine.bias->present() && affine.bias->dimensions() != weight.without_last()) {
        refuse(GG_ERROR_ARGUMENT, "bias has shape ", affine.bias->dimensions(), "; expected ",
               weight.without_last(), ", since weight has shape ", weight);
    }
    OwnedShape shape(chosen);
    shape.append(weight.dims[1]);
    return output.make(GG_TYPE_F32, shape);
}

}  // namespace

void expert_linear(Caller& caller, const View& x, const Affine& weight, const View& ids,
                   Output& output) {
    const View& y = make_result(x, weight, ids, output);
    const int64_t experts = weight.packed ? weight.packed->experts() : weight.stored->shape[0];
    const Ids list(ids);
    list.require_below(experts, "weight", "experts");
    if (y.count == 0) return;
    const auto choices = std::make_unique<const Choices>(x, *weight.bias, y);
    if (weight.packed != nullptr) {
        multiply_chosen(caller, PackedExperts(*choices, *weight.packed), list, ids.count, experts);
    } else {
        multiply_chosen(caller, StoredExperts(*choices, *weight.stored), list, ids.count, experts);
    }
}

}  // namespace gg::ops
