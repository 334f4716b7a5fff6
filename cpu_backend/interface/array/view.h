// Where an array's elements lie, and what they are.
#pragma once

#include <algorithm>
#include <string>

#include "array/types.h"

namespace gg {

constexpr int kMaxDims = 64;

struct Shape {
    int ndim;
    const int64_t* dims;

    bool operator==(const Shape& other) const {
        if (ndim != other.ndim) return false;
        for (int i = 0; i < ndim; i++) {
            if (dims[i] != other.dims[i]) return false;
        }
        return true;
    }
    bool operator!=(const Shape& other) const { return !(*this == other); }

    Shape without_last(int axes = 1) const { return {ndim - axes, dims}; }
    // As Python writes it: "(3,)".
    std::string text() const;
    // How to index the element at a position in C order: "x[2, 0]".
    std::string element(const char* name, int64_t position) const;
};

// Room for a shape that is worked out.
struct OwnedShape {
    int ndim = 0;
    int64_t dims[2 * kMaxDims];

    OwnedShape() = default;
    explicit OwnedShape(Shape first) { append(first); }
    void append(int64_t length) { dims[ndim++] = length; }
    void append(Shape more) {
        for (int i = 0; i < more.ndim; i++) append(more.dims[i]);
    }
    operator Shape() const { return {ndim, dims}; }  // NOLINT(google-explicit-constructor)
};

// What the elements are, where no gg_type names them.
enum class Integers : uint8_t { kNo, kBoolean, kSigned, kUnsigned };

// It owns nothing. For blocks, the view is of their bytes. An argument that was left out is View{}.
struct View {
    char* data = nullptr;
    int ndim = 0;
    gg_type type = GG_TYPE_INVALID;
    const int64_t* shape = nullptr;
    const int64_t* strides = nullptr;  // in bytes
    int64_t count = 1;
    int64_t item_size = 0;
    bool swapped = false;  // not in this machine's byte order
    bool dense = true;     // C-contiguous and not swapped
    Integers integers = Integers::kNo;

    bool present() const { return item_size != 0; }
    int64_t bytes() const { return count * item_size; }
    Shape dimensions() const { return {ndim, shape}; }

    // The last axis, and the shape, in values.
    int64_t width() const {
        if (!is_block_type(type)) return shape[ndim - 1];
        return shape[ndim - 1] / gg_type_block_bytes(type) * gg_type_block_values(type);
    }
    OwnedShape value_shape() const {
        OwnedShape values(dimensions());
        if (ndim > 0) values.dims[ndim - 1] = width();
        return values;
    }

    // What an index of the first axis selects.
    View at(int64_t index) const {
        View part = *this;
        part.data += index * strides[0];
        part.count /= shape[0];
        part.ndim--, part.shape++, part.strides++;
        return part;
    }

    // The stride of the axis that is `back` from the end, where this broadcasts to a larger shape.
    int64_t broadcast_stride(int back) const {
        return back <= ndim && shape[ndim - back] > 1 ? strides[ndim - back] : 0;
    }
};

// A view of a few axes that holds its own shape and strides.
class LocalView : public View {
public:
    static constexpr int kMostAxes = 6;
    using Numbers = std::initializer_list<int64_t>;

    // `lengths` count values, and one below zero counts as zero. `steps` are the byte strides of
    // the first axes, and the other axes are dense.
    LocalView(const void* first, gg_type of_type, Numbers lengths, Numbers steps = {});
    LocalView(const LocalView&) = delete;
    LocalView& operator=(const LocalView&) = delete;

    // For elements that no gg_type names.
    LocalView(const void* first, Integers kind, int64_t size, Numbers lengths, Numbers steps = {});

    // Whether it has elements but no address, or rows that end inside a block.
    bool malformed() const { return ragged_ || (count > 0 && present() && data == nullptr); }

private:
    void lay_out(const void* first, Numbers lengths, Numbers steps);

    int64_t shape_[kMostAxes];
    int64_t strides_[kMostAxes];
    bool ragged_ = false;
};

struct Range {
    int64_t first;
    int64_t count;

    int64_t end() const { return first + count; }
};

// Part `index` of `parts` nearly equal ones, which begin at multiples of `step`.
inline Range part_of(int64_t length, int64_t parts, int64_t index, int64_t step = 1) {
    if (parts == 1) return {0, length};  // small calls would feel the divisions
    const int64_t steps = divide_up(length, step);
    const auto start = [&](int64_t i) {
        return std::min(length, (steps / parts * i + steps % parts * i / parts) * step);
    };
    return {start(index), start(index + 1) - start(index)};
}

}  // namespace gg
