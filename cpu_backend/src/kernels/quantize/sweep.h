// Rounds a panel of rows under a matrix H, as panel.h describes.
#pragma once

#include "kernels/quantize/squares.h"
#include "kernels/quantize/trials.h"
#include "kernels/quantize/weights.h"

namespace gg {
namespace {

static_assert(sizeof(Trials) <= kQuantizeScratchBytes);

inline Pair load_pair(const Strip* pairs, int64_t index, int64_t row) {
    return {load_rows(pairs[2 * index], row), load_rows(pairs[2 * index + 1], row)};
}
inline void store_pair(Strip* pairs, int64_t index, int64_t row, const Pair& pair) {
    store_rows(pairs[2 * index], row, pair.scale);
    store_rows(pairs[2 * index + 1], row, pair.offset);
}

// Gathers the group of `count` values that ends at place `first + last`.
GG_KERNEL inline void meet(const Panel& panel, int64_t first, int last, int count,
                           const Square& diagonal, const Square& terms, int64_t row,
                           Meeting& group) {
    group.count = count;
    for (int j = 0; j < count; j++) {
        const int64_t place = first + last - j;
        const Strip& carries = diagonal.column[last - j];
        const float per_pivot = 1 / carries.row[last - j];
        group.values[j] = load_rows(panel.plain.targets[panel.order[place]], row);
        group.targets[j] =
            fma(load_rows(terms.column[last - j], row), splat(per_pivot), group.values[j]);
        for (int i = 0; i < j; i++) group.carries[j][i] = carries.row[last - i] * per_pivot;
        group.stiffnesses[j] = carries.row[last - j] * carries.row[last - j];
    }
}

// Adds the errors at one place of a square to its own term and to those before it.
GG_KERNEL inline void carry(const Strip& errors, int place, const Square& diagonal, Square& terms) {
    for (int j = 0; j <= place; j++) {
        const F32 share = splat(diagonal.column[j].row[place]);
        for (int64_t row = 0; row < kSide; row += lanes()) {
            store_rows(terms.column[j], row,
                       fma(load_rows(errors, row), share, load_rows(terms.column[j], row)));
        }
    }
}

template <class Named>
class Sweep {
    static constexpr const BlockFormat& kFormat = Named::kFormat;
    static constexpr int kValues = kFormat.values, kGroup = kFormat.group,
                         kGroups = kFormat.groups();
    using Round = Rounding<Named>;

    // Sets the errors at a place from its targets.
    [[gnu::noinline]] static void round_place(const Panel& panel, const Attempt& attempt,
                                              int64_t place) {
        const int64_t column = panel.order[place];
        for (int64_t row = 0; row < kSide; row += lanes()) {
            const Pair line = Round::line(load_pair(panel.units, column / kValues, row),
                                          load_pair(attempt.groups, column / kGroup, row));
            const F32 level =
                Round::grid().level(Round::place(line)(load_rows(attempt.targets[column], row)));
            store_rows(attempt.errors[place], row,
                       sub(load_rows(panel.plain.targets[column], row),
                           fma(level, line.scale, line.offset)));
        }
    }

    static void start(const Panel& panel) {
        Tile& tile = *reinterpret_cast<Tile*>(panel.scratch);
        tile.has_importance = tile.weighted = true;
        tile.unit = {splat(1), zero()};
        for (F32& offset : tile.offsets) offset = zero();
        for (int64_t block = 0; block < panel.width / kValues; block++) {
            for (int i = 0; i < kValues; i++)
                tile.weights[i] = splat(panel.diagonal[block * kValues + i]);
            normalize_importance(tile, kValues);
            for (int64_t row = 0; row < kSide; row += lanes()) {
                for (int i = 0; i < kValues; i++) {
                    tile.values[i] = load_rows(panel.plain.targets[block * kValues + i], row);
                }
                choose_scales<Named>(tile);
                store_pair(panel.units, block, row, tile.unit);
                for (int g = 0; g < kGroups; g++) {
                    const Pair stored = {tile.scales[g], tile.offsets[g]};
                    store_pair(panel.plain.groups, block * kGroups + g, row, stored);
                    store_pair(panel.swept.groups, block * kGroups + g, row, stored);
                }
            }
        }
        for (int64_t place = 0; place < panel.width; place++)
            round_place(panel, panel.plain, place);
    }

    static void choose_scale(const Panel& panel, int64_t first, int last, const Square& diagonal,
                             const Square& terms) {
        Trials& trials = *reinterpret_cast<Trials*>(panel.scratch);
        const int64_t column = panel.order[first + last];
        for (int64_t row = 0; row < kSide; row += lanes()) {
            meet(panel, first, last, kGroup, diagonal, terms, row, trials.group);
            ScaleSearch<Named> search(trials, load_pair(panel.units, column / kValues, row),
                                      load_pair(panel.swept.groups, column / kGroup, row));
            store_pair(panel.swept.groups, column / kGroup, row, search.run());
        }
    }

    static void round(const Panel& panel, int64_t first, const Square& diagonal, Square& terms) {
        for (int j = kSide - 1; j >= 0; j--) {
            const int64_t place = first + j, column = panel.order[place];
            // A larger group's columns don't lie together, so it keeps the plain attempt's scale.
            if constexpr (kGroup <= kSide) {
                if ((j + 1) % kGroup == 0) {
                    choose_scale(panel, first, j, diagonal, terms);
                }
            }
            const F32 per_pivot = splat(1 / diagonal.column[j].row[j]);
            for (int64_t row = 0; row < kSide; row += lanes()) {
                const F32 value = load_rows(panel.plain.targets[column], row);
                store_rows(panel.swept.targets[column], row,
                           fma(load_rows(terms.column[j], row), per_pivot, value));
            }
            round_place(panel, panel.swept, place);
            carry(panel.swept.errors[place], j, diagonal, terms);
        }
    }

    static void write(const Panel& panel, const Strip& gains, char* blocks) {
        Tile& tile = *reinterpret_cast<Tile*>(panel.scratch);
        const Attempt &plain = panel.plain, &swept = panel.swept;
        const int64_t count = panel.width / kValues;
        for (int64_t row = 0; row < kSide; row += lanes()) {
            const Mask gained = less(zero(), load_rows(gains, row));
            const auto better = [&](const Strip* if_swept, const Strip* if_plain, int64_t i) {
                return select(gained, load_rows(if_swept[i], row), load_rows(if_plain[i], row));
            };
            for (int64_t block = 0; block < count; block++) {
                for (int i = 0; i < kValues; i++) {
                    tile.values[i] = better(swept.targets, plain.targets, block * kValues + i);
                }
                tile.unit = load_pair(panel.units, block, row);
                for (int g = 0; g < kGroups; g++) {
                    const int64_t pair = 2 * (block * kGroups + g);
                    tile.scales[g] = better(swept.groups, plain.groups, pair);
                    tile.offsets[g] = better(swept.groups, plain.groups, pair + 1);
                }
                BlockWriter<Named>::write(tile, {tile.spare_blocks});
                for (int64_t lane = 0; lane < lanes(); lane++) {
                    memcpy(blocks + ((row + lane) * count + block) * kFormat.bytes,
                           tile.spare_blocks + lane * kFormat.bytes, kFormat.bytes);
                }
            }
        }
    }

public:
    static constexpr SweepKernels kKernels = {start, round, write};
};

}  // namespace
}  // namespace gg
