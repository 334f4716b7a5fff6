// How much of a vector a load or a store touches.
#pragma once

#include <cstdint>
#include <cstring>

// Marks a function whose callees are all inlined, so that vectors stay in registers.
#define GG_KERNEL [[gnu::flatten, gnu::noinline]]

namespace gg {
namespace {

struct Whole {};

// Whole, and stored past the cache where an instruction set can. Needs kStreamAlignment.
struct Streamed : Whole {};
constexpr int64_t kStreamAlignment = 16;

// The first `count` lanes, fewer than all. The other lanes load as zero.
struct First {
    int64_t count;
};

template <class T>
T read(const void* p) {
    T value;
    memcpy(&value, p, sizeof value);
    return value;
}

template <class T>
void write(void* p, T value) {
    memcpy(p, &value, sizeof value);
}

}  // namespace
}  // namespace gg
