// Where the searches start.
#pragma once

#include "kernels/quantize/search.h"

namespace gg {
namespace {

template <class Start>
struct Effort {
    const Start* list;
    Tries plain;
    Tries with_importance;

    const Tries& tries(const Tile& tile) const {
        return tile.has_importance ? with_importance : plain;
    }
    Starts<Start> starts(const Tile& tile) const { return {list, tries(tile).starts}; }
};

// Each list begins with the start that just fits the values, which finds again a block that has
// been decoded. The others were picked one by one, each for the most error saved on bell-shaped
// values, so any number of them is a good set.
constexpr float kTernaryStarts[] = {1, 2.4, 3.4, 1.8, 5, 8};
constexpr float k2BitStarts[] = {1, 2.3, 2.9, -2.2, 1.8, -2.9, 3.8, -1.7, 2, -3.8, 5.5};
constexpr float k3BitStarts[] = {-4, -4.4, -3.1, -3.7, -4.8, -5.8, 4.4, -5.2, 3.6, -2.5, -4.2, 3};
constexpr float k4BitStarts[] = {-8,  -8.4, -7.1, -8.8,  -7.7, -9.7, -10.9, -6.1,
                                 8.7, -9.2, -6.8, -10.2, 8.2,  -8.2, -7.3,  -8.6};
constexpr float k5BitStarts[] = {-16,   -15.2, -16.7, -14, -15.7, -14.8, -16.3, -13.1,
                                 -17.4, -18.3, -12.1, -17, -14.3, -13.7, -12.8, -17.7};
constexpr float k6BitStarts[] = {-32,   -30.8, -30,   -29,   -28,   -27,   -32.3, -26.1,
                                 -25.1, -31.7, -24.1, -31.2, -33.2, -32.7, -29.6, -30.3};
constexpr float k8BitStarts[] = {127, 126, 125};
constexpr float kUnevenStarts[] = {-127, -135, 113, -121, -109, 121,
                                   -141, -131, 133, -153, -103, 107};

// {0, -1} is for weights of three values, which it fits exactly.
constexpr Overhang k2BitOverhangs[] = {
    {0, 0},      {0.2, 0.5},  {0.7, 0.2},  {0, 0.6},    {0.5, 0.4}, {0.4, -0.2},
    {0, -1},     {1.2, 0.1},  {0.1, 1.2},  {1, 1.2},    {1.2, 0.5}, {0.4, 1.1},
    {1.2, -0.3}, {-0.1, 1.2}, {-0.2, 0.2}, {0.2, -0.1}, {1.2, 0.9}};
constexpr Overhang k4BitOverhangs[] = {
    {0, 0},    {-0.2, 0.4}, {0.4, 0},    {-0.8, 0},   {0.2, 0.4},   {0.6, -0.2},
    {-0.2, 0}, {0, -0.2},   {0, -0.8},   {0.4, 0.2},  {0.2, 1},     {-0.8, -0.8},
    {1, 0.6},  {0, 1.2},    {1.2, 0},    {0.6, 0.8},  {-0.8, -0.2}, {-0.2, -0.8},
    {0, 0.6},  {1, 0.2},    {0.4, -0.2}, {-0.8, 0.2}, {0.2, 0.6},   {-0.2, 0.6}};
constexpr Overhang k5BitOverhangs[] = {
    {0, 0},       {-1, 0},      {0, 0.2},    {0.2, -0.2},  {-1, -1},     {-0.8, -0.2},
    {-1.2, 0.2},  {0.6, 0},     {-0.2, 0.4}, {-0.8, -1.2}, {0, 0.8},     {-1.2, -0.8},
    {0.6, 0.6},   {1, 0},       {0.2, 0},    {-0.8, 0.2},  {-0.2, 1},    {0.4, 0.8},
    {-0.4, -0.2}, {-0.6, -1.2}, {0.4, -0.4}, {0.8, 0.4},   {-1.2, -0.4}, {-0.8, -0.8}};

// TQ2_0 has a fourth code, which is never written. Q2_0 differs in having a use for it.
constexpr bool is_ternary(const BlockFormat& format) {
    return format.codes.zero == 1 && format.values == 256;
}

constexpr const float* scale_starts(const BlockFormat& format) {
    const float* const by_bits[] = {k2BitStarts, k3BitStarts, k4BitStarts, k5BitStarts,
                                    k6BitStarts};
    if (format.has_table) return kUnevenStarts;
    if (is_ternary(format)) return kTernaryStarts;
    return format.codes.is_signed() ? k8BitStarts : by_bits[format.codes.bits() - 2];
}

constexpr const Overhang* overhangs(const BlockFormat& format) {
    const Overhang* const by_bits[] = {k4BitOverhangs, k5BitOverhangs};
    return format.codes.bits() == 2 ? k2BitOverhangs : by_bits[format.codes.bits() - 4];
}

}  // namespace
}  // namespace gg
