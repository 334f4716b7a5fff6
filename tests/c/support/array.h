// A flat array of any storage type.
#pragma once

#include <vector>

#include "support/formats.h"

namespace gg::test {

// Elements are counted in blocks, which for a float type are its values.
class Array {
public:
    explicit Array(gg_type type = GG_TYPE_F32, int64_t size = 0)
        : type_(type), width_(gg_type_block_bytes(type)), bytes_(size * width_) {}

    gg_type type() const { return type_; }
    int64_t width() const { return width_; }
    int64_t bytes() const { return static_cast<int64_t>(bytes_.size()); }
    int64_t size() const { return bytes() / width_; }
    int64_t values() const { return size() * gg_type_block_values(type_); }

    char* data(int64_t index = 0) { return bytes_.data() + index * width_; }
    const char* data(int64_t index = 0) const { return bytes_.data() + index * width_; }

    uint64_t code(int64_t index) const { return load_code(data(index), width_); }
    double value(int64_t index) const { return format_of(type_).decode(code(index)); }

    void push_code(uint64_t code);
    void push(double value) { push_code(format_of(type_).encode(value)); }
    void append(const Array& other, int64_t first, int64_t count);

    static uint64_t load_code(const char* element, int64_t width);

private:
    gg_type type_;
    int64_t width_;
    std::vector<char> bytes_;
};

// By base, which the first suite holds against the reference.
Array base_cast(const Array& src, gg_type to, gg_overflow mode = GG_OVERFLOW_IEEE);

}  // namespace gg::test
