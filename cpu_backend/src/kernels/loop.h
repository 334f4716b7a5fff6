// The loops that kernels share, and their one way with a tail: the same function on a partial
// vector. Nothing is read or written past the end, and no element is computed twice.
#pragma once

#include "kernels/table.h"
#include "math/formats.h"

namespace gg {
namespace {

constexpr int64_t kCacheLine = 64;

constexpr int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
constexpr int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }

inline int64_t misalignment(const char* p, int64_t boundary) {
    return static_cast<int64_t>(reinterpret_cast<uintptr_t>(p) % boundary);
}

// The address is worked out as an integer, since it may lie outside the array.
inline void prefetch(const char* p, int64_t ahead) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    __builtin_prefetch(reinterpret_cast<const char*>(reinterpret_cast<uintptr_t>(p) + ahead));
}

// Calls body(i, extent) for each vector of [begin, end).
template <class Body, class Extent = Whole>
void for_each_vector(int64_t begin, int64_t end, Body body, Extent whole = {}) {
    int64_t i = begin;
    for (; i + lanes() <= end; i += lanes()) body(i, whole);
    if (i < end) body(i, First{end - i});
}

// The functions below store value(i, extent) as elements i and on of z.

template <class Out, class Value>
GG_KERNEL void map_singly(char* z, int64_t begin, int64_t end, Value value) {
    for_each_vector(begin, end, [&](int64_t i, auto extent) {
        Out::store(z + i * Out::kSize, value(i, extent), extent);
    });
}

// Four independent vectors at a time hide each other's latency. Returns where it stopped.
template <class Out, class Value, class Extent>
int64_t map_unrolled(char* z, int64_t i, int64_t end, Value value, Extent extent) {
    for (; i + 4 * lanes() <= end; i += 4 * lanes()) {
        const F32 a = value(i, extent);
        const F32 b = value(i + lanes(), extent);
        const F32 c = value(i + 2 * lanes(), extent);
        const F32 d = value(i + 3 * lanes(), extent);
        Out::store4(z + i * Out::kSize, a, b, c, d, extent);
    }
    return i;
}

template <class Out, class Value>
void map_run(char* z, int64_t begin, int64_t end, Value value) {
    const int64_t i = map_unrolled<Out>(z, begin, end, value, Whole{});
    if (i < end) map_singly<Out>(z, i, end, value);
}

// Shorter rows don't repay the head that aligns them.
constexpr int64_t kAlignedRow = 1536;

// How many elements come before the next cache line.
template <class Format>
int64_t head_length(const char* p) {
    return (kCacheLine - misalignment(p, kCacheLine)) % kCacheLine / Format::kSize;
}

// row_value(x, y) gives the value function of one row, whose x is of format In.
template <class In, class Out, class RowValue>
void map_rows(const Rows& arguments, RowValue row_value) {
    const Rows job = arguments;  // a copy, which stores can't alias
    // Streamed and ordinary stores to one cache line are slow, so short rows must have no tail.
    const bool stream = job.stream && (job.n >= kAlignedRow || job.n % (4 * lanes()) == 0);
    for (int64_t row = 0; row < job.rows; row++) {
        const char* x = job.x + row * job.x_stride;
        char* z = job.z + row * job.z_stride;
        const auto value = row_value(x, job.y + row * job.y_stride);
        int64_t i = 0;
        if (job.n >= kAlignedRow) {
            i = In::kSize > Out::kSize && !stream ? head_length<In>(x) : head_length<Out>(z);
            if (i > 0) map_singly<Out>(z, 0, i, value);
        }
        if constexpr (kStreams) {
            if (stream && misalignment(z + i * Out::kSize, kStreamAlignment) == 0) {
                i = map_unrolled<Out>(z, i, job.n, value, Streamed{});
            }
        }
        map_run<Out>(z, i, job.n, value);
    }
}

// z = function(x)
template <class In, class Out, class Function>
void map_unary(const Rows& job, Function function) {
    map_rows<In, Out>(job, [=](const char* x, const char*) {
        return
            [=](int64_t i, auto extent) { return function(In::load(x + i * In::kSize, extent)); };
    });
}

}  // namespace
}  // namespace gg
