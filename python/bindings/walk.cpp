// Axes are sorted and merged, and the last two are cut into tiles. A kernel reads an operand's
// tile where it lies if its rows are contiguous, and otherwise through a small buffer.
#include "walk.h"

#include <algorithm>
#include <array>
#include <cstdlib>

namespace gg {
namespace {

enum Slot : uint8_t { kX, kY, kZ, kSlots };

constexpr int64_t kBufferedElements = 2048;
constexpr int64_t kShortRow = 32;  // shorter rows are joined, so that they fill whole vectors
constexpr int64_t kTransposedWidth = 64;

struct Axis {
    int64_t length;
    std::array<int64_t, kSlots> strides;
};

class Walk {
public:
    // views[lead] gives the shape, and unless `in_c_order`, the order.
    Walk(const std::array<const View*, kSlots>& views, Slot lead, bool in_c_order) : views_(views) {
        collect_axes(*views[lead]);
        if (!in_c_order) sort_axes(lead);
        merge_axes();
        const bool transposed = !in_c_order && pair_transposed_axes();
        choose_buffers();
        tile_width_ = std::min(columns().length, transposed ? kTransposedWidth : kBufferedElements);
        tile_height_ = kBufferedElements / tile_width_;
    }

    bool y_is_number() const { return y_is_number_; }

    void run(Schedule schedule, Kernel kernel) {
        if (std::none_of(buffered_.begin(), buffered_.end(), [](bool b) { return b; })) {
            const int64_t all = rows().length * columns().length;
            const int64_t each = schedule.threads > 1 ? int64_t{1} << 14 : all;
            tile_width_ = std::min(columns().length, each);
            tile_height_ = each / tile_width_;
        }
        // A tile that is narrower than z would stream parts of cache lines.
        const bool wide = tile_width_ >= std::min(columns().length, kBufferedElements);
        stream_ = schedule.stream && !buffered_[kZ] && wide;
        if (views_[kX] && !buffered_[kX] && rows().length > 1) {
            const int64_t distance = rows_ahead(columns().length * views_[kX]->item_size);
            x_ahead_ = distance * rows().strides[kX];
        }
        int64_t tiles = tiles_across() * tiles_down();
        for (int i = 2; i < ndim_; i++) tiles *= axes_[i].length;
        execute(schedule, tiles, [&](int64_t begin, int64_t end, int) {
            for (int64_t tile = begin; tile < end; tile++) run_tile(tile, kernel);
        });
    }

private:
    // Innermost first.
    const Axis& columns() const { return axes_[0]; }
    const Axis& rows() const { return axes_[1]; }
    int64_t tiles_across() const { return divide_up(columns().length, tile_width_); }
    int64_t tiles_down() const { return divide_up(rows().length, tile_height_); }

    void collect_axes(const View& lead) {
        for (int back = 1; back <= lead.ndim; back++) {
            Axis axis = {lead.shape[lead.ndim - back], {}};
            for (int slot = 0; slot < kSlots; slot++) {
                const View* view = views_[slot];
                if (view && back <= view->ndim && view->shape[view->ndim - back] > 1) {
                    axis.strides[slot] = view->strides[view->ndim - back];
                }
            }
            if (axis.length > 1) axes_[ndim_++] = axis;
        }
        for (int slot = 0; slot < kSlots; slot++)
            data_[slot] = views_[slot] ? views_[slot]->data : nullptr;
    }

    void sort_axes(Slot lead) {
        for (int i = 0; i < ndim_; i++) {
            Axis& axis = axes_[i];
            if (axis.strides[lead] >= 0) continue;
            for (int slot = 0; slot < kSlots; slot++) {
                data_[slot] += axis.strides[slot] * (axis.length - 1);
                axis.strides[slot] = -axis.strides[slot];
            }
        }
        std::sort(axes_, axes_ + ndim_,
                  [&](const Axis& a, const Axis& b) { return a.strides[lead] < b.strides[lead]; });
    }

    void merge_axes() {
        int kept = std::min(ndim_, 1);
        for (int i = 1; i < ndim_; i++) {
            Axis& inner = axes_[kept - 1];
            bool continues = true;
            for (int slot = 0; slot < kSlots; slot++) {
                continues &= axes_[i].strides[slot] == inner.strides[slot] * inner.length;
            }
            if (continues) {
                inner.length *= axes_[i].length;
            } else {
                axes_[kept++] = axes_[i];
            }
        }
        for (ndim_ = kept; ndim_ < 2; ndim_++) axes_[ndim_] = {1, {}};
    }

    // If an input runs along another axis than the output, makes that axis the tiles' other side.
    bool pair_transposed_axes() {
        for (const Slot slot : {kX, kY}) {
            for (int i = 1; i < ndim_; i++) {
                const int64_t stride = std::abs(axes_[i].strides[slot]);
                if (stride != 0 && stride < 16 && std::abs(columns().strides[slot]) > stride) {
                    std::swap(axes_[1], axes_[i]);
                    return true;
                }
            }
        }
        return false;
    }

    void choose_buffers() {
        joined_ =
            columns().length < kShortRow && columns().length != kShortRow / 2 && rows().length > 1;
        y_is_number_ = views_[kY] && !views_[kY]->swapped && columns().strides[kY] == 0 &&
                       (!joined_ || rows().strides[kY] == 0);
        for (int slot = 0; slot < kSlots; slot++) {
            const View* view = views_[slot];
            if (view == nullptr || (slot == kY && y_is_number_)) continue;
            const int64_t row_bytes = columns().length * view->item_size;
            buffered_[slot] = view->swapped || columns().strides[slot] != view->item_size ||
                              (joined_ && rows().strides[slot] != row_bytes);
        }
    }

    void run_tile(int64_t index, Kernel kernel) const {
        const int64_t column = index % tiles_across() * tile_width_;
        index /= tiles_across();
        const int64_t row = index % tiles_down() * tile_height_;
        index /= tiles_down();
        const int64_t width = std::min(tile_width_, columns().length - column);
        const int64_t height = std::min(tile_height_, rows().length - row);

        std::array<Patch, kSlots> array = {};
        for (int slot = 0; slot < kSlots; slot++) {
            const int64_t down = rows().strides[slot];
            const int64_t across = columns().strides[slot];
            array[slot] = {data_[slot] + row * down + column * across, down, across};
        }
        for (int i = 2; i < ndim_; index /= axes_[i++].length) {
            const int64_t position = index % axes_[i].length;
            for (int slot = 0; slot < kSlots; slot++) {
                array[slot].data += position * axes_[i].strides[slot];
            }
        }

        alignas(64) char buffers[kSlots][kBufferedElements * sizeof(double)];
        std::array<Patch, kSlots> used = array;
        for (int slot = 0; slot < kSlots; slot++) {
            if (!buffered_[slot]) continue;
            const View& view = *views_[slot];
            used[slot] = {buffers[slot], width * view.item_size, view.item_size};
            if (slot == kZ) continue;
            copy_patch(array[slot], used[slot], height, width, view.item_size, view.swapped);
        }
        kernel({used[kX].data, used[kY].data, used[kZ].data, joined_ ? width * height : width,
                joined_ ? 1 : height, used[kX].row_stride, used[kY].row_stride, used[kZ].row_stride,
                stream_, x_ahead_});
        if (buffered_[kZ]) {
            const View& z = *views_[kZ];
            copy_patch(used[kZ], array[kZ], height, width, z.item_size, z.swapped);
        }
    }

    std::array<const View*, kSlots> views_;
    std::array<char*, kSlots> data_ = {};
    std::array<bool, kSlots> buffered_ = {};
    Axis axes_[kMaxDims];
    int ndim_ = 0;
    int64_t tile_width_ = 0;
    int64_t tile_height_ = 0;
    bool joined_ = false;
    bool y_is_number_ = false;
    bool stream_ = false;
    int64_t x_ahead_ = 0;
};

int64_t bytes_in(const View* view) { return view ? view->count * view->item_size : 0; }
const char* data_of(const View* view) { return view ? view->data : nullptr; }

}  // namespace

void map_elements(const Mapping& mapping, Kernel kernel, Kernel with_number) {
    const View* x = mapping.x;
    const View* y = mapping.y;
    const View& z = mapping.z;
    if (z.count == 0) return;
    const int64_t bytes = bytes_in(x) + bytes_in(y) + bytes_in(&z);
    const bool in_place = data_of(x) == z.data || data_of(y) == z.data;
    const double arithmetic = mapping.nanoseconds_each * static_cast<double>(z.count);
    Schedule plan = schedule(moving(bytes) + arithmetic, in_place ? 0 : bytes);
    // Streaming saves bandwidth, and is a loss where arithmetic is by far the limit.
    plan.stream &= arithmetic < 2 * moving(bytes) * plan.threads;

    const auto matches = [&](const View* view) {
        return view == nullptr || (view->dense && view->count == z.count);
    };
    const bool one_y = y != nullptr && y->dense && y->count == 1;
    if (plan.brief && z.dense && matches(x) && (one_y || matches(y))) {
        return execute(plan, 1, [&](int64_t, int64_t, int) {
            (one_y ? with_number : kernel)({data_of(x), data_of(y), z.data, z.count});
        });
    }
    Walk walk({x, y, &z}, kZ, false);
    walk.run(plan, walk.y_is_number() ? with_number : kernel);
}

void visit_elements(const View& x, bool in_c_order, Kernel visit) {
    if (x.count == 0) return;
    Schedule plan = schedule(moving(bytes_in(&x)));
    if (in_c_order) plan.threads = 1;
    Walk({&x, nullptr, nullptr}, kX, in_c_order).run(plan, visit);
}

}  // namespace gg
