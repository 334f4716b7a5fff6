// Runs a kernel for contiguous rows over arrays of any shape, strides and byte order.
#pragma once

#include <tuple>

#include "array/axes.h"
#include "array/callback.h"
#include "array/rows.h"

namespace gg {

using Kernel = Callback<const Rows&>;

// z = f(x, y). Any may be null, and x and y broadcast to z. With no z, x is only visited.
struct Mapping {
    const View* x;
    const View* y;
    const View* z;
};

// Axes are sorted and merged, and the last two are cut into tiles. A kernel reads an operand's
// tile where it lies if its rows are contiguous, and otherwise through a small buffer.
class Walk {
public:
    struct Options {
        bool in_c_order = false;
        bool shared = false;  // among threads, so cut tiles even where no buffer needs them
        bool stream = false;
    };

    // The arrays aren't empty.
    Walk(const Mapping& mapping, Options options);

    // Whether y is one element for each row, which takes another kernel.
    bool y_is_number() const { return y_is_number_; }
    int64_t units() const;
    int64_t scratch_bytes() const;
    void run(int64_t begin, int64_t end, char* scratch, Kernel kernel) const;

private:
    enum Slot : uint8_t { kX, kY, kZ, kSlots };
    using Axis = Axes<kSlots>::Axis;
    // The first element, height and width of what is in each buffer. A repeated input stays there.
    using Source = std::tuple<const char*, int64_t, int64_t>;
    using Held = std::array<Source, kSlots>;

    const Axis& columns() const { return axes_[0]; }
    const Axis& rows() const { return axes_[1]; }
    int64_t tiles_across() const { return divide_up(columns().length, tile_width_); }
    int64_t tiles_down() const { return divide_up(rows().length, tile_height_); }
    int64_t buffer_bytes(int slot) const;

    void collect_axes(Slot lead, bool in_c_order);
    bool pair_transposed_axes();
    void choose_buffers();
    void choose_tiles(bool transposed, Options options);
    void run_tile(int64_t index, char* scratch, Held& held, Kernel kernel) const;

    std::array<const View*, kSlots> views_;
    std::array<char*, kSlots> data_ = {};
    std::array<bool, kSlots> buffered_ = {};
    Axes<kSlots> axes_;
    int64_t tile_width_ = 0;
    int64_t tile_height_ = 0;
    bool joined_ = false;
    bool y_is_number_ = false;
    bool stream_ = false;
    int64_t x_ahead_ = 0;
};

}  // namespace gg
