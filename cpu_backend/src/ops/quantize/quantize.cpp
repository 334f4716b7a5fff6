#include "ops/quantize.h"

#include <atomic>
#include <cfloat>
#include <cmath>

#include "kernels/quantize/table.h"
#include "ops/checks.h"
#include "ops/converter.h"
#include "ops/quantize/sweep.h"
#include "ops/reach.h"
#include "runtime/kernel_scope.h"
#include "runtime/schedule.h"

namespace gg::ops {
namespace {

// Pieces of x run on from row to row. One is checked and then quantised while it is in the first
// cache. A transposed array has larger ones, so that several rows share each line that is fetched.
constexpr int64_t kPieceValues = kQuantizePiece;
constexpr int64_t kGatheredPieceValues = 32768;

// Calls visit(rows, columns, done) for the rectangles that make up a range of C-order positions.
template <class Visit>
void for_each_rectangle(Range positions, int64_t width, const Visit& visit) {
    for (int64_t done = 0; done < positions.count;) {
        const int64_t position = positions.first + done;
        const int64_t left = positions.count - done;
        const Range columns = {position % width, std::min(width - position % width, left)};
        const Range rows = {position / width, columns.count == width ? left / width : 1};
        visit(rows, columns, done);
        done += rows.count * columns.count;
    }
}

// An array's values in C order, as aligned float32.
class Floats {
public:
    explicit Floats(const View& view)
        : rows_(view, view.ndim - 1),
          in_place_(view.type == GG_TYPE_F32 && view.dense &&
                    reinterpret_cast<uintptr_t>(view.data) % alignof(float) == 0) {}

    bool is_gathered() const { return !rows_.has_dense_rows(); }

    // Where they lie, or else in `buffer`. It needs a KernelScope.
    const float* read(Range values, char* buffer) const {
        if (in_place_) return reinterpret_cast<const float*>(rows_.view().data) + values.first;
        for_each_rectangle(values, rows_.width(), [&](Range rows, Range columns, int64_t done) {
            read_as_float32(rows_, rows, columns, buffer + 4 * done, 4 * columns.count);
        });
        return reinterpret_cast<const float*>(buffer);
    }

private:
    RowArray rows_;
    bool in_place_;
};

// One value that can't be used, or none.
struct Fault {
    int64_t position = -1;
    float value = 0;

    bool found() const { return position >= 0; }
};

// The first fault that find(values, count) reports in a piece, by its place there or -1.
template <class Find>
Fault first_fault(Caller& caller, const View& view, const Find& find) {
    if (view.count > kPieceValues) caller.before_long_work();
    const Floats floats(view);
    const ScratchMemory buffer(4 * kPieceValues);
    const KernelScope scope;
    for (int64_t first = 0; first < view.count; first += kPieceValues) {
        const int64_t count = std::min(kPieceValues, view.count - first);
        const float* values = floats.read({first, count}, buffer.data());
        const int64_t place = find(values, count);
        if (place >= 0) return {first + place, values[place]};
        if (first > 0 && caller.interrupted()) throw Interruption{};
    }
    return {};
}

// The place of the first value that the format can't hold, or -1.
int64_t find_unfit(const QuantizeKernels& kernels, gg_type format, const float* values,
                   int64_t count) {
    const auto safe = static_cast<float>(std::min<double>(kLargestHalf, largest_value(format)));
    if (kernels.all_within(values, count, safe)) return -1;
    const int64_t block = gg_type_block_values(format);
    for (int64_t first = 0; first < count; first += block) {
        for (int64_t i = first; i < first + block; i++) {
            if (!std::isfinite(values[i])) return i;
        }
        int64_t culprit = 0;
        if (!is_within_reach(format, values + first, culprit)) return first + culprit;
    }
    return -1;
}

[[noreturn]] void refuse_value(const View& x, gg_type format, Fault fault) {
    if (!fault.found()) refuse(GG_ERROR_ARGUMENT, "x changed while it was being read");
    const std::string element = x.dimensions().element("x", fault.position);
    const double value = std::isnan(fault.value) ? std::fabs(fault.value) : fault.value;
    if (!std::isfinite(value)) {
        refuse(GG_ERROR_ARGUMENT, element, " is ", value,
               ", but blocks hold finite values only. Replace it, or keep x in a float type");
    }
    const std::string reach = std::fabs(value) > largest_value(format)
                                  ? ": it ends at " + text_of(largest_value(format))
                                  : " together with the other values of its block";
    refuse(GG_ERROR_OVERFLOW, element, " is ", value, ", which no scale of ", format, " reaches",
           reach, ". Scale x down, or keep it in a float type");
}

void require_whole_blocks(const QuantizeKernels& kernels, int64_t width, gg_type format) {
    const int64_t block = gg_type_block_values(format);
    if (width % block == 0) return;
    std::string fitting;
    for (int slot = 0; slot < kTypeSlots; slot++) {
        const auto other = static_cast<gg_type>(slot);
        if (kernels.quantize[slot] == nullptr || width % gg_type_block_values(other) != 0) continue;
        fitting += (fitting.empty() ? "The formats that fit are " : ", ") + text_of(other);
    }
    refuse(GG_ERROR_ARGUMENT, "x's last axis has ", width, " values, but ", format,
           " has blocks of ", block, ". ",
           fitting.empty() ? "There is no format that fits: pad it to a multiple of 32" : fitting);
}

void require_usable_importance(Caller& caller, const View& importance) {
    const Fault fault = first_fault(caller, importance, [](const float* weights, int64_t count) {
        const auto is_usable = [](float weight) { return weight >= 0 && weight <= FLT_MAX; };
        const int64_t place = std::find_if_not(weights, weights + count, is_usable) - weights;
        return place < count ? place : -1;
    });
    if (fault.found()) {
        refuse(GG_ERROR_ARGUMENT, "importance[", fault.position, "] is ", double{fault.value},
               "; expected a finite weight, zero or more");
    }
}

// Returns false if a value is unfit. With no `blocks`, that is all it finds out.
[[gnu::noinline]] bool quantize_pieces(Caller& caller, const QuantizeKernels& kernels,
                                       const View& x, gg_type format, const View& importance,
                                       const View& blocks) {
    const bool weighted = importance.present();
    LocalView repeated(importance.data, weighted ? importance.type : GG_TYPE_F32,
                       {x.count / x.width(), x.width()}, {0, weighted ? importance.strides[0] : 0});
    repeated.swapped = importance.swapped;
    repeated.dense &= !importance.swapped;
    const Floats values_of_x(x);
    const Floats weights_of_x(repeated);

    const int64_t piece =
        std::min(x.count, values_of_x.is_gathered() ? kGatheredPieceValues : kPieceValues);
    const int64_t block = gg_type_block_values(format);
    const int64_t buffer_bytes = 4 * piece * (weighted ? 2 : 1);
    const RowArray block_rows(blocks, blocks.ndim - 1);
    std::atomic<bool> all_fit{true};
    const auto run_pieces = [&](int64_t begin, int64_t end, char* scratch) {
        char* const buffer = scratch + kQuantizeScratchBytes;
        for (int64_t i = begin; i < end && all_fit.load(std::memory_order_relaxed); i++) {
            const Range range = {i * piece, std::min(piece, x.count - i * piece)};
            const float* values = values_of_x.read(range, buffer);
            if (find_unfit(kernels, format, values, range.count) >= 0) {
                all_fit = false;
            } else if (blocks.present()) {
                const float* weights =
                    weighted ? weights_of_x.read(range, buffer + 4 * piece) : nullptr;
                const Range bytes = block_rows.elements(range);
                char* made = blocks.dense ? blocks.data + bytes.first : buffer + buffer_bytes;
                kernels.quantize[format](values, weights, range.count / block, made, scratch);
                if (blocks.dense) continue;
                for_each_rectangle(bytes, block_rows.width(),
                                   [&](Range rows, Range columns, int64_t done) {
                                       block_rows.write(rows, columns, made + done);
                                   });
            }
        }
    };
    const Schedule plan(caller,
                        blocks.present() ? static_cast<double>(x.count) : moving(x.bytes()));
    plan.run(divide_up(x.count, piece),
             kQuantizeScratchBytes + buffer_bytes + bytes_of(format, piece), run_pieces);
    return all_fit;
}

void quantize_or_refuse(Caller& caller, const View& x, gg_type format, const View& importance,
                        const View& blocks, int64_t& refused) {
    const QuantizeKernels& kernels = active_kernels().quantize;
    if (quantize_pieces(caller, kernels, x, format, importance, blocks)) return;
    const Fault fault = first_fault(caller, x, [&](const float* values, int64_t count) {
        return find_unfit(kernels, format, values, count);
    });
    refused = fault.position;
    refuse_value(x, format, fault);
}

void require_fit_values(Caller& caller, const View& x, gg_type format, int64_t& refused) {
    quantize_or_refuse(caller, x, format, View{}, View{}, refused);
}

void require_quantizable(const View& x, gg_type format) {
    const QuantizeKernels& kernels = active_kernels().quantize;
    require_type("x", x, kComputable);
    if (!is_block_type(format)) {
        refuse(GG_ERROR_TYPE, "format is ", format, "; expected a block format");
    }
    if (kernels.quantize[format] == nullptr) {
        refuse(GG_ERROR_ARGUMENT, "format is ", format,
               ", which gg reads but can't write. Make it with llama-quantize, or choose Q2_K or "
               "Q3_K");
    }
    require_rows("x", x);
    require_whole_blocks(kernels, x.width(), format);
}

bool is_square(const View& view, int64_t side) {
    return view.ndim == 2 && view.shape[0] == side && view.shape[1] == side;
}

bool is_dense_float32(const View& view, int64_t count) {
    return view.type == GG_TYPE_F32 && view.dense && view.count == count &&
           reinterpret_cast<uintptr_t>(view.data) % alignof(float) == 0;
}

Factor factor_in(const View& kept, int64_t width) {
    if (width % kSide == 0 && is_dense_float32(kept, Factor::floats_for(width))) {
        const Factor factor(kept.data, width);
        if (factor.is_sound()) return factor;
    }
    refuse(GG_ERROR_ARGUMENT, "factor is not that of a matrix for rows of ", width);
}

}  // namespace

void quantize(Caller& caller, const View& x, gg_type format, const View& importance,
              bool checks_first, int64_t& refused, Output& output) {
    require_quantizable(x, format);
    require_type("importance", importance, kComputable);
    const int64_t width = x.width();
    const bool has_matrix = is_square(importance, width);
    if (importance.present() && !has_matrix &&
        (importance.ndim != 1 || importance.count != width)) {
        refuse(GG_ERROR_ARGUMENT, "importance has shape ", importance.dimensions(), "; expected (",
               width, ",) or (", width, ", ", width, "), to match x's last axis");
    }
    const View& z = output.make(format, x.dimensions());
    if (has_matrix) {
        if (width == 0) return;
        if (x.count > 0) require_fit_values(caller, x, format, refused);
        const ScratchMemory memory(4 * Factor::floats_for(width));
        Factor factor(memory.data(), width);
        factor.compute(caller, importance, 0);
        return sweep_rows(caller, x, format, factor, z, nullptr);
    }
    if (importance.present()) require_usable_importance(caller, importance);
    if (x.count == 0) return;
    if (checks_first) require_fit_values(caller, x, format, refused);
    quantize_or_refuse(caller, x, format, importance, z, refused);
}

void factor_moments(Caller& caller, const View& moments, double tokens, Output& output) {
    require_type("importance", moments, kComputable);
    const int64_t width = moments.ndim > 0 ? moments.width() : 0;
    if (width == 0 || width % kSide != 0 || !is_square(moments, width)) {
        refuse(GG_ERROR_ARGUMENT, "importance has shape ", moments.dimensions(),
               "; expected (k, k), with k a multiple of ", kSide);
    }
    if (!(tokens >= 0)) refuse(GG_ERROR_ARGUMENT, "tokens is ", tokens, "; expected zero or more");
    const int64_t count = Factor::floats_for(width);
    Factor(output.make(GG_TYPE_F32, {1, &count}).data, width).compute(caller, moments, tokens);
}

void quantize_factored(Caller& caller, const View& x, gg_type format, const View& factor,
                       const View& errors, Output& output) {
    require_quantizable(x, format);
    const View& z = output.make(format, x.dimensions());
    if (x.count == 0) return;
    const Factor kept = factor_in(factor, x.width());
    if (errors.present() && !is_dense_float32(errors, x.count / x.width())) {
        refuse(GG_ERROR_ARGUMENT, "errors must be contiguous, with a float32 for each row of x");
    }
    int64_t refused = 0;
    require_fit_values(caller, x, format, refused);
    sweep_rows(caller, x, format, kept, z, reinterpret_cast<float*>(errors.data));
}

void solve_factored(Caller& caller, const View& x, const View& factor, Output& output) {
    require_type("x", x, kComputable);
    require_rows("x", x);
    const Factor kept = factor_in(factor, x.width());
    solve_rows(caller, x, kept,
               reinterpret_cast<float*>(output.make(GG_TYPE_F32, x.dimensions()).data));
}

}  // namespace gg::ops
