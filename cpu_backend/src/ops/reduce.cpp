// sum, mean, max and min. The order of every sum follows from the shape and the layout alone.
#include "ops/reduce.h"

#include <cmath>
#include <cstring>
#include <utility>

#include "array/axes.h"
#include "array/patch.h"
#include "kernels/reduce/table.h"
#include "ops/arithmetic_kinds.h"
#include "ops/checks.h"
#include "ops/converter.h"
#include "runtime/schedule.h"

namespace gg::ops {
namespace {

constexpr int64_t kShortAxis = 16;  // fills no vector
constexpr int64_t kMostOutputs = 2048;
constexpr int64_t kTileElements = 1 << 16;  // a share of the work that is worth a thread's while
constexpr int64_t kBufferedElements = 8192;
constexpr int64_t kWatchedElements = 1 << 20;  // between looks for an interruption
constexpr int64_t kEnoughUnits = 32;
constexpr int64_t kLeastSliceLength = 256;

// Vectors need a long axis, even if they must be gathered for it.
template <size_t kArrays>
void lead_with_a_long_axis(Axes<kArrays>& axes) {
    for (int i = 1; i < axes.ndim() && axes[0].length < kShortAxis; i++) {
        if (axes[i].length > axes[0].length) std::swap(axes[0], axes[i]);
    }
}

// A tile is some outputs along one axis. Where tiles are few, the elements that each reduces are
// cut into slices, whose totals are joined in order afterwards.
class Reducer {
public:
    Reducer(Caller& caller, Reduction reduction, const View& x, uint64_t axes, bool keep_axes,
            const View& z)
        : caller_(caller), reduction_(reduction), x_(x), z_(z), x_data_(x.data), z_data_(z.data) {
        collect_axes(axes, keep_axes);
        const auto& outputs = kept_[0];
        const auto& inputs = reduced_[0];
        along_ = std::min(outputs.length, inputs.length) < kShortAxis
                     ? inputs.length >= outputs.length
                     : inputs.strides[0] <= outputs.strides[kX];
        const int64_t step = along_ ? inputs.strides[0] : outputs.strides[kX];
        buffered_ = x.swapped || (step != x.item_size && x.count > 1);

        const int64_t length = reduced_.count();
        const bool interleaved = outputs.strides[kX] < inputs.strides[0];
        const int64_t wanted =
            !along_ ? kMostOutputs
                    : std::clamp<int64_t>(kTileElements / std::max<int64_t>(length, 1),
                                          interleaved ? kShortAxis : 1, kMostOutputs);
        tile_width_ = std::min(outputs.length, buffered_ && !along_ ? wanted / 8 : wanted);
        tiles_across_ = divide_up(outputs.length, tile_width_);
        tiles_ = kept_.count() / outputs.length * tiles_across_;
        slices_ = std::max<int64_t>(1, std::min({kEnoughUnits / tiles_, length / kLeastSliceLength,
                                                 length * tile_width_ / kTileElements}));
        const ReduceKernels& kernels = active_kernels().reduce;
        const FoldKernels& folds = is_extreme(reduction) ? kernels.maximum : kernels.sum;
        kernel_ = (along_ ? folds.along : folds.across)[x.type];
    }

    void run() const {
        const double each = buffered_ ? 0.3 : 0.04;
        const Schedule plan(
            caller_, each * static_cast<double>(x_.count) + 2 * static_cast<double>(z_.count));
        const ScratchMemory shared(slices_ > 1 ? tiles_ * slices_ * row_bytes() : 0);
        const auto totals_of = [&](int64_t unit, char* scratch) {
            return slices_ > 1 ? reinterpret_cast<double*>(shared.data() + unit * row_bytes())
                               : space_in(scratch).totals;
        };
        plan.run(tiles_ * slices_, scratch_bytes(), [&](int64_t begin, int64_t end, char* scratch) {
            for (int64_t unit = begin; unit < end; unit++) {
                const Tile tile = tile_at(unit / slices_);
                double* totals = totals_of(unit, scratch);
                total(tile, part_of(reduced_.count(), slices_, unit % slices_, kShortAxis), totals,
                      space_in(scratch));
                if (slices_ == 1) finish(tile, totals, space_in(scratch));
            }
        });
        if (slices_ == 1) return;
        Schedule(caller_, 0).run(tiles_, scratch_bytes(), [&](int64_t, int64_t, char* scratch) {
            for (int64_t index = 0; index < tiles_; index++) {
                const Tile tile = tile_at(index);
                double* totals = totals_of(index * slices_, scratch);
                for (int64_t slice = 1; slice < slices_; slice++) {
                    join(totals, totals_of(index * slices_ + slice, scratch), tile.width);
                }
                finish(tile, totals, space_in(scratch));
            }
        });
    }

private:
    enum Slot : uint8_t { kX, kZ, kSlots };
    struct Tile {
        char* x;
        char* z;
        int64_t width;
    };
    struct Space {
        double* totals;
        double* scaled_totals;
        char* floats;
        char* buffer;
    };

    // Into the order of x's memory, and forwards.
    void collect_axes(uint64_t axes, bool keep_axes) {
        for (int axis = 0, z_axis = 0; axis < x_.ndim; axis++) {
            const bool is_reduced = (axes >> axis & 1) != 0;
            const int64_t length = x_.shape[axis];
            int64_t x_stride = x_.count > 0 ? x_.strides[axis] : 0;
            int64_t z_stride = is_reduced ? 0 : z_.strides[z_axis];
            if (!is_reduced || keep_axes) z_axis++;
            if (x_stride < 0) {
                x_data_ += (length - 1) * std::exchange(x_stride, -x_stride);
                z_data_ += (length - 1) * std::exchange(z_stride, -z_stride);
            }
            is_reduced ? reduced_.add(length, {x_stride}) : kept_.add(length, {x_stride, z_stride});
        }
        kept_.sort_by(kX);
        kept_.merge();
        lead_with_a_long_axis(kept_);
        reduced_.sort_by(0);
        reduced_.merge();
        lead_with_a_long_axis(reduced_);
    }

    int64_t row_bytes() const { return round_up(tile_width_ * 8, kCacheLine); }
    int64_t scratch_bytes() const {
        return 3 * row_bytes() + (buffered_ ? kBufferedElements * x_.item_size : 0);
    }
    Space space_in(char* scratch) const {
        return {reinterpret_cast<double*>(scratch),
                reinterpret_cast<double*>(scratch + row_bytes()), scratch + 2 * row_bytes(),
                scratch + 3 * row_bytes()};
    }

    Tile tile_at(int64_t index) const {
        const int64_t first = index % tiles_across_ * tile_width_;
        const auto at = kept_.offsets(index / tiles_across_ * kept_[0].length + first);
        return {x_data_ + at[kX], z_data_ + at[kZ], std::min(tile_width_, kept_[0].length - first)};
    }

    void fold(Tile tile, Range positions, float factor, double* totals, Space space) const {
        std::fill_n(totals, tile.width, is_extreme(reduction_) ? double{INT32_MIN} : 0);
        int64_t unwatched = 0;
        for (int64_t at = positions.first, count = 0; at < positions.end(); at += count) {
            unwatched += count * tile.width;
            if (unwatched > kWatchedElements) {
                if (caller_.interrupted()) return;
                unwatched = 0;
            }
            count = std::min(positions.end() - at, reduced_.run_from(at));
            if (buffered_) count = std::min(count, kBufferedElements / tile.width);
            Patch patch = {tile.x + reduced_.offsets(at)[0], kept_[0].strides[kX],
                           reduced_[0].strides[0]};
            int64_t rows = tile.width;
            int64_t n = count;
            if (!along_) {
                std::swap(patch.row_stride, patch.column_stride);
                std::swap(rows, n);
            }
            if (buffered_) {
                const Patch dense = {space.buffer, n * x_.item_size, x_.item_size};
                copy_patch(std::exchange(patch, dense), dense, rows, n, x_.item_size, x_.swapped);
            }
            kernel_({patch.data, patch.row_stride, rows, n, totals, factor, space.floats});
        }
    }

    // A sum may have overflowed only on its way through float32. Scaled down, it can't.
    void total(Tile tile, Range positions, double* totals, Space space) const {
        fold(tile, positions, reduction_ == Reduction::kMin ? -1 : 1, totals, space);
        const auto is_finite = [](double sum) { return std::isfinite(sum); };
        const bool has_range = x_.type == GG_TYPE_F32 || x_.type == GG_TYPE_BF16;
        if (!has_range || std::all_of(totals, totals + tile.width, is_finite)) return;
        constexpr float kScale = 2 * kLongestFloatSum;
        fold(tile, positions, 1 / kScale, space.scaled_totals, space);
        for (int64_t i = 0; i < tile.width; i++) {
            if (!is_finite(totals[i])) totals[i] = space.scaled_totals[i] * kScale;
        }
    }

    void join(double* totals, const double* more, int64_t n) const {
        for (int64_t i = 0; i < n; i++) {
            totals[i] = is_extreme(reduction_) ? std::max(totals[i], more[i]) : totals[i] + more[i];
        }
    }

    void finish(Tile tile, const double* totals, Space space) const {
        char* results = space.floats;
        const auto set_each = [&](auto result_of) {
            for (int64_t i = 0; i < tile.width; i++) {
                const auto result = result_of(totals[i]);
                std::memcpy(results + i * sizeof result, &result, sizeof result);
            }
        };
        if (reduction_ == Reduction::kSum) {
            set_each([](double sum) { return static_cast<float>(sum); });
        } else if (reduction_ == Reduction::kMean) {
            const auto count = static_cast<double>(reduced_.count());
            set_each([=](double sum) { return static_cast<float>(sum / count); });
        } else {
            const uint32_t sign = reduction_ == Reduction::kMin ? 0x80000000 : 0;
            set_each([=](double rank) { return bits_of_rank(static_cast<int32_t>(rank)) ^ sign; });
        }
        if (z_.type != GG_TYPE_F32) {
            results = reinterpret_cast<char*>(space.scaled_totals);
            Converter(GG_TYPE_F32, z_.type)({space.floats, nullptr, results, tile.width});
        }
        copy_patch({results, 0, z_.item_size}, {tile.z, 0, kept_[0].strides[kZ]}, 1, tile.width,
                   z_.item_size, z_.swapped);
    }

    Caller& caller_;
    Reduction reduction_;
    const View& x_;
    const View& z_;
    char* x_data_;
    char* z_data_;
    Axes<kSlots> kept_;
    Axes<1> reduced_;
    bool along_;  // vectors run along a reduced axis, and not along the outputs
    bool buffered_;
    int64_t tile_width_;
    int64_t tiles_across_;
    int64_t tiles_;
    int64_t slices_;
    void (*kernel_)(const Fold&);
};

}  // namespace

void reduce(Caller& caller, Reduction reduction, const View& x, uint64_t axes, bool keep_axes,
            Output& output) {
    require_type("x", x, kWidenable);
    OwnedShape shape;
    for (int axis = 0; axis < x.ndim; axis++) {
        if ((axes >> axis & 1) == 0) {
            shape.append(x.shape[axis]);
            continue;
        }
        if (keep_axes) shape.append(1);
        if (x.shape[axis] == 0 && is_extreme(reduction)) {
            refuse(GG_ERROR_ARGUMENT, "x has shape ", x.dimensions(), ", and its axis ", axis,
                   " is empty; expected at least one value to choose from");
        }
    }
    const View& z = output.make(reduced_type(reduction, x.type), shape);
    if (z.count > 0) Reducer(caller, reduction, x, axes, keep_axes, z).run();
}

}  // namespace gg::ops
