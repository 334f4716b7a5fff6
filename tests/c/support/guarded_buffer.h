// Memory between two pages that trap on any access.
#pragma once

#include <cstdint>
#include <cstring>
#include <vector>

#include "support/array.h"

namespace gg::test {

class GuardedBuffer {
public:
    explicit GuardedBuffer(int64_t least_bytes);
    GuardedBuffer(const GuardedBuffer&) = delete;
    GuardedBuffer& operator=(const GuardedBuffer&) = delete;
    ~GuardedBuffer();

    char* begin() const { return begin_; }
    char* end() const { return end_; }

private:
    char* begin_;
    char* end_;
};

// Which guard page an array touches.
enum class Edge { kFront, kBack };
constexpr Edge kEdges[] = {Edge::kFront, Edge::kBack};

// A copy of some bytes that touches a guard page, or lies `gap` bytes from it.
class GuardedCopy {
public:
    GuardedCopy(const void* bytes, int64_t size, Edge edge, int64_t gap = 0)
        : buffer_(size + gap),
          data_(edge == Edge::kFront ? buffer_.begin() + gap : buffer_.end() - gap - size) {
        if (size > 0) std::memcpy(data_, bytes, size);
    }

    template <class Element>
    GuardedCopy(const std::vector<Element>& elements, Edge edge, int64_t gap = 0)
        : GuardedCopy(elements.data(), elements.size() * sizeof(Element), edge, gap) {}

    GuardedCopy(const Array& array, Edge edge, int64_t gap = 0)
        : GuardedCopy(array.data(), array.bytes(), edge, gap) {}

    char* data() const { return data_; }

private:
    GuardedBuffer buffer_;
    char* data_;
};

}  // namespace gg::test
