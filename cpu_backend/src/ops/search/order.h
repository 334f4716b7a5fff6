// Selecting and sorting without a branch on the values. std::sort mispredicts every other one.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <utility>

namespace gg::ops {

// Moves the items that come before the pivot in front of it, and returns where the pivot then is.
template <class Item, class Before>
Item* split(Item* first, Item* last, Before before) {
    const auto quarter = (last - first) / 4;
    Item* samples[] = {first + quarter, first + 2 * quarter, first + 3 * quarter};
    if (before(*samples[1], *samples[0])) std::swap(samples[0], samples[1]);
    if (before(*samples[2], *samples[1]))
        samples[1] = samples[before(*samples[2], *samples[0]) ? 0 : 2];
    const Item pivot = *samples[1];
    *samples[1] = *--last;
    Item* boundary = first;
    for (Item* next = first; next < last; next++) {
        // Items move as wholes: one that was stored field by field would stall its next load.
        char item[sizeof(Item)];
        const bool goes_before = before(*next, pivot);
        std::memcpy(item, next, sizeof item);
        std::memmove(next, boundary, sizeof item);
        std::memcpy(boundary, item, sizeof item);
        boundary += goes_before;
    }
    *last = *boundary;
    *boundary = pivot;
    return boundary;
}

// Gives the places from `from` up to `to` the items that sorting all would put there, and leaves
// the others on the right side of them.
template <class Item, class Before>
void order(Item* first, Item* last, Item* from, Item* to, Before before, int splits_left = 64) {
    constexpr int kFew = 8;
    while (from < last && first < to) {
        if (last - first <= kFew || splits_left-- == 0) return std::sort(first, last, before);
        Item* pivot = split(first, last, before);
        order(first, pivot, from, to, before, splits_left);
        first = pivot + 1;
    }
}

// A stable sort by a 32-bit key, a byte at a time. `spare` has room for as many items.
template <class Item, class Key>
void radix_sort(Item* items, Item* spare, int64_t count, Key key) {
    Item* from = items;
    for (int shift = 0; shift < 32; shift += 8) {
        const auto digit = [&](int64_t i) { return key(from[i]) >> shift & 0xFF; };
        std::array<int64_t, 256> places = {};
        for (int64_t i = 0; i < count; i++) places[digit(i)]++;
        if (places[digit(0)] == count) continue;
        int64_t start = 0;
        for (int64_t& place : places) start += std::exchange(place, start);
        for (int64_t i = 0; i < count; i++) spare[places[digit(i)]++] = from[i];
        std::swap(from, spare);
    }
    if (from != items) std::copy_n(from, count, items);
}

}  // namespace gg::ops
