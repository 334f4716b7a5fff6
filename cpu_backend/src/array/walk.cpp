#include "array/walk.h"

#include <utility>

#include "array/patch.h"

namespace gg {
namespace {

constexpr int64_t kBufferedElements = 2048;
constexpr int64_t kSharedElements = 16384;
constexpr int64_t kMostSharedTiles = 128;
constexpr int64_t kMostTileElements = 1 << 21;  // a call can be interrupted only between tiles
constexpr int64_t kShortRow = 32;  // shorter rows are joined, so that they fill whole vectors
constexpr int64_t kShortRepeatedRow = 128;  // the same for a bias, which is laid out only once
constexpr int64_t kTransposedWidth = 64;

}  // namespace

Walk::Walk(const Mapping& mapping, Options options) : views_{mapping.x, mapping.y, mapping.z} {
    collect_axes(mapping.z ? kZ : kX, options.in_c_order);
    const bool transposed = !options.in_c_order && pair_transposed_axes();
    choose_buffers();
    choose_tiles(transposed, options);
}

// views_[lead] gives the shape, and unless `in_c_order`, the order.
void Walk::collect_axes(Slot lead, bool in_c_order) {
    const Shape shape = views_[lead]->dimensions();
    for (int slot = 0; slot < kSlots; slot++)
        data_[slot] = views_[slot] ? views_[slot]->data : nullptr;
    for (int back = 1; back <= shape.ndim; back++) {
        const int64_t length = shape.dims[shape.ndim - back];
        const bool backwards = !in_c_order && views_[lead]->broadcast_stride(back) < 0;
        Axes<kSlots>::Offsets strides = {};
        for (int slot = 0; slot < kSlots; slot++) {
            if (views_[slot] == nullptr) continue;
            const int64_t stride = views_[slot]->broadcast_stride(back);
            if (backwards) data_[slot] += stride * (length - 1);
            strides[slot] = backwards ? -stride : stride;
        }
        axes_.add(length, strides);
    }
    if (!in_c_order) axes_.sort_by(lead);
    axes_.merge();
}

// If an input runs along another axis than the output, makes that axis the tiles' other side.
bool Walk::pair_transposed_axes() {
    for (const Slot slot : {kX, kY}) {
        for (int i = 1; i < axes_.ndim(); i++) {
            const int64_t stride = std::abs(axes_[i].strides[slot]);
            if (stride != 0 && stride < 16 && std::abs(columns().strides[slot]) > stride) {
                std::swap(axes_[1], axes_[i]);
                return true;
            }
        }
    }
    return false;
}

void Walk::choose_buffers() {
    const auto abuts = [&](int slot) {
        return !views_[slot] || rows().strides[slot] == columns().length * views_[slot]->item_size;
    };
    const auto repeats = [&](int slot) {
        return views_[slot] && rows().strides[slot] == 0 && columns().strides[slot] != 0;
    };
    const bool is_bias = abuts(kZ) && (repeats(kY) ? abuts(kX) : repeats(kX) && abuts(kY));
    joined_ = rows().length > 1 &&
              (is_bias ? columns().length < kShortRepeatedRow
                       : columns().length < kShortRow && columns().length != kShortRow / 2);
    y_is_number_ = views_[kY] && !views_[kY]->swapped && columns().strides[kY] == 0 &&
                   (!joined_ || rows().strides[kY] == 0);
    for (int slot = 0; slot < kSlots; slot++) {
        const View* view = views_[slot];
        if (view == nullptr || (slot == kY && y_is_number_)) continue;
        buffered_[slot] = view->swapped || columns().strides[slot] != view->item_size ||
                          (joined_ && !abuts(slot));
    }
}

void Walk::choose_tiles(bool transposed, Options options) {
    const bool buffers = buffered_[kX] || buffered_[kY] || buffered_[kZ];
    const int64_t all = rows().length * columns().length;
    // A stream through memory takes a while to reach its speed, so large arrays get long tiles.
    const int64_t shared = round_up(divide_up(all, kMostSharedTiles), kSharedElements);
    const int64_t each =
        buffers ? kBufferedElements : std::min(options.shared ? shared : all, kMostTileElements);
    tile_width_ = std::min(columns().length, buffers && transposed ? kTransposedWidth : each);
    tile_height_ = std::min(rows().length, each / tile_width_);
    // A tile that is narrower than z would stream parts of cache lines.
    const bool wide = tile_width_ >= std::min(columns().length, kBufferedElements);
    stream_ = options.stream && !buffered_[kZ] && wide;
    if (views_[kX] && !buffered_[kX] && rows().length > 1) {
        x_ahead_ = rows_ahead(columns().length * views_[kX]->item_size) * rows().strides[kX];
    }
    // Memory answers later while streamed stores keep it busy.
    if (stream_ && x_ahead_ == 0) x_ahead_ = 3 * kBytesAhead;
}

int64_t Walk::units() const {
    return tiles_across() * tiles_down() * (axes_.count() / columns().length / rows().length);
}

int64_t Walk::buffer_bytes(int slot) const {
    if (!buffered_[slot]) return 0;
    return round_up(tile_width_ * tile_height_ * views_[slot]->item_size, kCacheLine);
}

int64_t Walk::scratch_bytes() const {
    return buffer_bytes(kX) + buffer_bytes(kY) + buffer_bytes(kZ);
}

void Walk::run(int64_t begin, int64_t end, char* scratch, Kernel kernel) const {
    Held held = {};
    for (int64_t tile = begin; tile < end; tile++) run_tile(tile, scratch, held, kernel);
}

void Walk::run_tile(int64_t index, char* scratch, Held& held, Kernel kernel) const {
    const int64_t column = index % tiles_across() * tile_width_;
    index /= tiles_across();
    const int64_t row = index % tiles_down() * tile_height_;
    const auto outer = axes_.offsets(index / tiles_down(), 2);
    const int64_t width = std::min(tile_width_, columns().length - column);
    const int64_t height = std::min(tile_height_, rows().length - row);

    std::array<Patch, kSlots> array = {};
    std::array<Patch, kSlots> used = {};
    for (int slot = 0; slot < kSlots; slot++) {
        const int64_t down = rows().strides[slot];
        const int64_t across = columns().strides[slot];
        used[slot] =
            array[slot] = {data_[slot] + outer[slot] + row * down + column * across, down, across};
        if (!buffered_[slot]) continue;
        const View& view = *views_[slot];
        used[slot] = {scratch, width * view.item_size, view.item_size};
        scratch += buffer_bytes(slot);
        const Source source = {array[slot].data, height, width};
        if (slot == kZ || std::exchange(held[slot], source) == source) continue;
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

}  // namespace gg
