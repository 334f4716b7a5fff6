// gated_delta: its checks, and the way of any layout to the kernel.
#include <utility>

#include "kernels/gated_delta/table.h"
#include "ops/attention.h"
#include "ops/converter.h"
#include "ops/heads.h"
#include "runtime/schedule.h"

namespace gg::ops {
namespace {

constexpr int64_t kMostColumns = 128;
// Of q and of k in one turn of the kernel, which then stay in the second cache.
constexpr int64_t kMostKeyValues = 8192;
constexpr int64_t kMostTokens = 64;

void check_operands(const DeltaInputs& in, const View& state) {
    require_type("q", in.q, kComputable);
    require_type("k", in.k, kComputable);
    require_type("v", in.v, kComputable);
    require_type("decay", in.decay, kComputable);
    require_type("beta", in.beta, kComputable);
    require_type("state", state, only(GG_TYPE_F32));
    const Shape q = in.q.dimensions(), k = in.k.dimensions(), v = in.v.dimensions();
    const auto require = [&](bool holds, const char* expected) {
        if (holds) return;
        refuse(GG_ERROR_ARGUMENT, "q has shape ", q, ", k ", k, " and v ", v, "; expected ",
               expected);
    };
    require(q.ndim >= 3 && k.ndim >= 3 && v.ndim >= 3,
            "(..., heads, tokens, size) for each. For one head, pass q[None]");
    require(q == k, "q and k to have one shape");
    require(q.without_last(3) == v.without_last(3), "the same leading axes before the heads");
    require(length(in.q, 2) == length(in.v, 2),
            "the same number of tokens, the second axis from the end");
    require(shares_evenly(length(in.v, 3), length(in.k, 3)),
            "v's heads, the third axis from the end, to be a multiple of k's");
    const auto require_shape = [&](const char* name, const View& view, const char* axes,
                                   Shape expected) {
        if (view.dimensions() == expected) return;
        refuse(GG_ERROR_ARGUMENT, name, " has shape ", view.dimensions(), "; expected ", axes,
               " = ", expected, ", since k has shape ", k, " and v ", v);
    };
    require_shape("decay", in.decay, "(..., heads, tokens)", v.without_last());
    require_shape("beta", in.beta, "(..., heads, tokens)", v.without_last());
    OwnedShape of_state(v);
    of_state.dims[v.ndim - 2] = length(in.k, 1);
    require_shape("state", state, "(..., heads, d, dv)", of_state);
}

RowArray rows_of(const View& view) { return {view, view.ndim - 1}; }

// A unit of work is some columns of one head, through all the tokens.
class DeltaRule {
public:
    DeltaRule(const DeltaInputs& in, const View& state, const View& out, float scale)
        : q_(rows_of(in.q)),
          k_(rows_of(in.k)),
          v_(rows_of(in.v)),
          decay_(rows_of(in.decay)),
          beta_(rows_of(in.beta)),
          state_(rows_of(state)),
          out_(rows_of(out)),
          heads_(decay_.rows()),
          group_(length(in.v, 3) / length(in.k, 3)),
          tokens_(decay_.width()),
          key_size_(k_.width()),
          scale_(scale) {}

    void run(Caller& caller) {
        constexpr double kNanosecondsPerValue = 0.07;
        const Schedule plan(caller, kNanosecondsPerValue * static_cast<double>(tokens_ + 1) *
                                        static_cast<double>(key_size_ + 8) *
                                        static_cast<double>(heads_ * v_.width()));
        const int64_t strips = divide_up(v_.width(), kStripColumns);
        int64_t parts = divide_up(v_.width(), kMostColumns);
        const auto is_uneven = [&] {
            return heads_ * parts < int64_t{4} * plan.threads && heads_ * parts % plan.threads != 0;
        };
        while (parts < strips && is_uneven()) parts++;
        lay_out(divide_up(strips, parts) * kStripColumns);
        plan.run(heads_ * parts, at_.end, [&](int64_t begin, int64_t end, char* scratch) {
            for (int64_t unit = begin; unit < end; unit++) {
                advance(caller, unit / parts,
                        part_of(v_.width(), parts, unit % parts, kStripColumns), scratch);
            }
        });
    }

private:
    void lay_out(int64_t columns) {
        turn_ = std::clamp<int64_t>(kMostKeyValues / std::max<int64_t>(key_size_, 1), 1,
                                    std::min(tokens_, kMostTokens));
        in_place_ = v_.width() % kStripColumns == 0 && key_size_ > 0 && state_.has_dense_rows() &&
                    state_.run_from(0) % key_size_ == 0;
        const auto take = [this](int64_t floats) {
            return std::exchange(at_.end, at_.end + round_up(4 * floats, kCacheLine));
        };
        at_.strip = take(std::max(key_size_ * kStripColumns, columns));
        at_.q = take(turn_ * key_size_);
        at_.k = take(turn_ * key_size_);
        at_.decay = take(turn_);
        at_.beta = take(turn_);
        at_.values = take(turn_ * columns);
        at_.state = take(in_place_ ? 0 : key_size_ * columns);
    }

    void advance(Caller& caller, int64_t head, Range columns, char* scratch) const {
        const auto floats = [=](int64_t at) { return reinterpret_cast<float*>(scratch + at); };
        const Range state_rows = {head * key_size_, key_size_};
        const int64_t padded = round_up(columns.count, kStripColumns), stride = 4 * padded;
        GatedDelta job = {floats(at_.q),
                          floats(at_.k),
                          floats(at_.decay),
                          floats(at_.beta),
                          floats(at_.values),
                          scratch + at_.state,
                          stride,
                          0,
                          key_size_,
                          padded,
                          scale_,
                          scratch + at_.strip,
                          scratch + at_.state};
        // The padding would only cost time, if it happened to be subnormal.
        if (padded != columns.count) std::fill(scratch + at_.values, scratch + at_.end, 0);
        if (in_place_) {
            job.state = state_.row(state_rows.first) + 4 * columns.first;
            job.state_stride = state_.stride();
            job.next_state = state_.row(std::min(head + 1, heads_ - 1) * key_size_);
        } else {
            state_.read(state_rows, columns, job.state, stride);
        }
        for (int64_t first = 0; first < tokens_; first += turn_) {
            if (first > 0 && caller.interrupted()) return;
            job.tokens = std::min(turn_, tokens_ - first);
            const Range of_keys = {head / group_ * tokens_ + first, job.tokens};
            const Range of_values = {head * tokens_ + first, job.tokens};
            read_as_float32(q_, of_keys, {0, key_size_}, scratch + at_.q, 4 * key_size_);
            read_as_float32(k_, of_keys, {0, key_size_}, scratch + at_.k, 4 * key_size_);
            read_as_float32(decay_, {head, 1}, {first, job.tokens}, scratch + at_.decay, 0);
            read_as_float32(beta_, {head, 1}, {first, job.tokens}, scratch + at_.beta, 0);
            read_as_float32(v_, of_values, columns, scratch + at_.values, stride);
            active_kernels().gated_delta.run(job);
            write_results(of_values, columns, scratch + at_.values, stride);
        }
        if (!in_place_) state_.write(state_rows, columns, job.state, stride);
    }

    void write_results(Range rows, Range columns, char* results, int64_t stride) const {
        if (const gg_type type = out_.view().type; type != GG_TYPE_F32) {
            // Each element is read before a narrower one covers it.
            Converter(GG_TYPE_F32, type)(
                {results, nullptr, results, columns.count, rows.count, stride, 0, stride});
        }
        out_.write(rows, columns, results, stride);
    }

    RowArray q_, k_, v_, decay_, beta_, state_, out_;
    int64_t heads_, group_, tokens_, key_size_;
    float scale_;
    int64_t turn_ = 0;       // tokens
    bool in_place_ = false;  // the kernel can use the state where it lies
    struct {
        int64_t strip, q, k, decay, beta, values, state, end;
    } at_ = {};  // in scratch
};

}  // namespace

void gated_delta(Caller& caller, const DeltaInputs& in, const View& state, const double* scale,
                 Output& output) {
    check_operands(in, state);
    const float factor = scale_of_scores(scale, length(in.k, 1));
    const View& out = output.make(in.v.type, in.v.dimensions(), &in.v);
    if (out.count == 0) return;
    // Its arrays would fill half of a small stack.
    std::make_unique<DeltaRule>(in, state, out, factor)->run(caller);
}

}  // namespace gg::ops
