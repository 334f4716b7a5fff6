// What the look-ups of rows share.
#pragma once

#include <cstring>

#include "array/row_array.h"
#include "ops/checks.h"

namespace gg::ops {

// Ids of any integer type and layout, read in batches so that they need no converted copy.
class Ids {
public:
    explicit Ids(const View& ids) : list_(ids, 0), is_signed_(ids.integers == Integers::kSigned) {}

    // Calls use(ids, their positions) for each batch of [begin, end).
    template <class Use>
    [[gnu::noinline]] void in_batches(int64_t begin, int64_t end, Use use) const {
        constexpr int64_t kBatch = 256;
        for (int64_t first = begin; first < end; first += kBatch) {
            const Range positions = {first, std::min(kBatch, end - first)};
            int64_t batch[kBatch];
            read(positions, batch);
            use(batch, positions);
        }
    }

    // The same once they are checked. Another thread may have changed them since.
    template <class Use>
    void in_batches(int64_t begin, int64_t end, int64_t rows, Use use) const {
        in_batches(begin, end, [&](int64_t* batch, Range positions) {
            for (int64_t i = 0; i < positions.count; i++)
                batch[i] = std::clamp<int64_t>(batch[i], 0, rows - 1);
            use(batch, positions);
        });
    }

    void require_below(int64_t rows, const char* owner = "table", const char* what = "rows") const {
        in_batches(0, list_.width(), [&](const int64_t* batch, Range positions) {
            const auto outside = [&](int64_t id) { return id < 0 || id >= rows; };
            const int64_t i = std::find_if(batch, batch + positions.count, outside) - batch;
            if (i == positions.count) return;
            const bool negative = is_signed_ && batch[i] < 0;
            refuse(GG_ERROR_INDEX, list_.view().dimensions().element("ids", positions.first + i),
                   " is ",
                   negative ? text_of(batch[i]) : std::to_string(static_cast<uint64_t>(batch[i])),
                   ", but ", owner, " has ", rows, " ", what,
                   negative ? ". Negative ids don't count from the end: leave them out" : "");
        });
    }

private:
    // In place, and so from the end.
    template <class Signed>
    void widen(int64_t count, int64_t* batch) const {
        for (int64_t i = count - 1; i >= 0; i--) {
            Signed id = 0;
            std::memcpy(&id, reinterpret_cast<const char*>(batch) + i * sizeof id, sizeof id);
            batch[i] =
                is_signed_ ? int64_t{id} : int64_t{static_cast<std::make_unsigned_t<Signed>>(id)};
        }
    }

    void read(Range positions, int64_t* batch) const {
        const int64_t size = list_.view().item_size;
        if (list_.view().dense) {
            std::memcpy(batch, list_.view().data + positions.first * size, positions.count * size);
        } else {
            list_.read({0, 1}, positions, reinterpret_cast<char*>(batch));
        }
        if (size == 1) widen<int8_t>(positions.count, batch);
        if (size == 2) widen<int16_t>(positions.count, batch);
        if (size == 4) widen<int32_t>(positions.count, batch);
    }

    RowArray list_;
    bool is_signed_;
};

// Asks for the result of a look-up in a table with at least one axis.
[[gnu::noinline]] inline const View& make_rows(Shape table, const View& ids, gg_type to,
                                               Output& output) {
    if (!is_float_type(to)) refuse(GG_ERROR_TYPE, "dtype is ", to, "; expected a float type");
    OwnedShape shape(ids.dimensions());
    shape.append(Shape{table.ndim - 1, table.dims + 1});
    return output.make(to, shape);
}

}  // namespace gg::ops
