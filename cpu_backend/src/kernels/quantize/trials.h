// The search for a group's scale in the middle of a sweep. Each candidate is judged by rounding the
// group under it, with each error carried to the values after it.
#pragma once

#include "kernels/quantize/formats.h"

namespace gg {
namespace {

constexpr int kBatch = 8;  // candidates whose chains of roundings overlap

// A group as the sweep finds it, in the order of its rounding.
struct Meeting {
    int count;
    F32 values[kSide];
    F32 targets[kSide];           // with what other groups have carried to them
    float carries[kSide][kSide];  // [j][i]: how far the error of value i moves target j
    float stiffnesses[kSide];

    // Of the values that would cancel all that has been carried.
    Extremes extremes() const {
        F32 ideal[kSide];
        for (int j = 0; j < count; j++) ideal[j] = targets[j];
        for (int i = 0; i < count; i++) {
            const F32 error = sub(values[i], ideal[i]);
            for (int j = i + 1; j < count; j++)
                ideal[j] = fma(error, splat(carries[j][i]), ideal[j]);
        }
        return {ideal, count};
    }
};

struct Batch {
    F32 scales[kBatch];
    F32 inverses[kBatch];
    F32 offsets[kBatch];
    F32 costs[kBatch];
};

// Fills the costs. `errors` has room for kBatch of each value.
template <class Grid>
GG_KERNEL void try_rounding(const Meeting& group, Grid grid, Batch& batch, F32* errors) {
    for (F32& cost : batch.costs) cost = zero();
    for (int64_t j = 0; j < group.count; j++) {
        F32 targets[kBatch];
#pragma GCC unroll 8
        for (F32& target : targets) target = group.targets[j];
        for (int64_t i = 0; i < j; i++) {
            const F32 carry = splat(group.carries[j][i]);
#pragma GCC unroll 8
            for (int c = 0; c < kBatch; c++)
                targets[c] = fma(errors[i * kBatch + c], carry, targets[c]);
        }
#pragma GCC unroll 8
        for (int c = 0; c < kBatch; c++) {
            const F32 level = grid.level(mul(sub(targets[c], batch.offsets[c]), batch.inverses[c]));
            const F32 decoded = fma(level, batch.scales[c], batch.offsets[c]);
            const F32 miss = sub(targets[c], decoded);
            errors[j * kBatch + c] = sub(group.values[j], decoded);
            batch.costs[c] = fma(mul(miss, splat(group.stiffnesses[j])), miss, batch.costs[c]);
        }
    }
}

// A meeting, and the memory for its trials.
struct Trials {
    Meeting group;
    Batch batch;
    Pair stored[kBatch];
    F32 errors[kSide * kBatch];
};

// Tries a lattice of candidates, and then the neighbours of the best.
template <class Named>
class ScaleSearch {
public:
    ScaleSearch(Trials& trials, const Pair& unit, const Pair& first)
        : trials_(trials),
          unit_(unit),
          per_unit_{reciprocal(unit.scale), reciprocal(unit.offset)},
          best_(first) {}

    Pair run() {
        const Extremes range = trials_.group.extremes();
        if constexpr (Round::kHasOffsets) {
            search_lines(range);
        } else if constexpr (kFormat.has_exponent() || kFormat.has_fp8_scales()) {
            search_coarse_scales(range.peak());
        } else {
            search_scales(range.peak());
        }
        return best_;
    }

private:
    using Round = Rounding<Named>;
    static constexpr const BlockFormat& kFormat = Named::kFormat;
    static constexpr auto kGrid = Round::grid();

    // The number that is stored for a scale or an offset.
    static F32 storable(F32 wanted, F32 per_unit) {
        if constexpr (kFormat.has_exponent()) {
            const U32 exponent = shr(magnitude_bits(mul(wanted, splat(1.414F))), 23);
            return power_of_two(min_int(exponent, splat_bits(252)));
        } else if constexpr (kFormat.has_fp8_scales()) {
            return Fp8Scales::nearest(magnitude(wanted));
        } else if constexpr (kFormat.has_factors()) {
            return range_of(kFormat.factors).level(mul(wanted, per_unit));
        } else {
            return as_half(wanted);
        }
    }

    // The line of about this scale whose middle level is about `centre`.
    Pair line_through(F32 scale, F32 centre) const {
        const F32 stored = storable(scale, per_unit_.scale);
        const F32 step = Round::line(unit_, {stored, zero()}).scale;
        return {stored, storable(fnma(step, splat(kGrid.highest / 2), centre), per_unit_.offset)};
    }

    template <class Candidate>
    void try_batch(Candidate candidate) {
        for (int c = 0; c < kBatch; c++) trials_.stored[c] = candidate(c);
        judge();
    }

    [[gnu::noinline]] void judge() {
        Batch& batch = trials_.batch;
        for (int c = 0; c < kBatch; c++) {
            const Pair line = Round::line(unit_, trials_.stored[c]);
            batch.scales[c] = kFormat.has_exponent() ? line.scale : nonzero(line.scale);
            batch.inverses[c] = Round::inverse(line.scale);
            batch.offsets[c] = line.offset;
        }
        try_rounding(trials_.group, kGrid, batch, trials_.errors);

        for (int c = 0; c < kBatch; c++) {
            const Mask better = least_.improved_by(batch.costs[c]);
            best_.scale = select(better, trials_.stored[c].scale, best_.scale);
            best_.offset = select(better, trials_.stored[c].offset, best_.offset);
        }
    }

    // A stride, widened if it would not reach the next multiple of the unit.
    static F32 stride(F32 wanted, F32 unit) {
        return kFormat.has_factors() ? at_least(magnitude(unit), magnitude(wanted)) : wanted;
    }

    Pair of_scale(F32 scale) const { return {storable(scale, per_unit_.scale), zero()}; }

    // Scales of so few bits are all tried, that put the peak from kNearest to about 8.
    void search_coarse_scales(F32 peak) {
        constexpr int kCount = kFormat.has_exponent() ? kBatch : 2 * kBatch;
        constexpr float kNearest = kFormat.has_exponent() ? 1 : 3.3F,
                        kSpacing = (9 - kNearest) / kCount;
        const Pair first = best_;
        for (int done = 0; done < kCount; done += kBatch) {
            try_batch([&](int c) {
                const float place = kNearest + kSpacing * static_cast<float>(done + c);
                return done + c == 0 ? first : of_scale(mul(peak, splat(1 / place)));
            });
        }
    }

    void search_scales(F32 peak) {
        const Pair first = best_;
        // The peak goes to either end of the grid, from well inside it to almost two gaps beyond.
        constexpr int kEndCount = kGrid.highest == -kGrid.lowest ? 1 : 2;
        constexpr int kCount = 4 * kBatch / kEndCount;
        constexpr float kEnds[] = {kGrid.highest, kGrid.lowest};
        constexpr float kNearest = kFormat.codes.bits() > 5 ? 0.85F : 0.75F;
        constexpr float kFarthest = 1 + 3.6F / (1 << kFormat.codes.bits());
        constexpr float kSpacing = (kFarthest - kNearest) / kCount;
        for (int done = 0; done < kEndCount * kCount; done += kBatch) {
            try_batch([&](int c) {
                if (done + c == 0) return first;
                const float share = kNearest + kSpacing * static_cast<float>((done + c) % kCount);
                return of_scale(mul(peak, splat(1 / (kEnds[done / kCount] * share))));
            });
        }
        const F32 scale = Round::line(unit_, best_).scale;
        const F32 step = stride(mul(scale, splat(kSpacing / 5)), unit_.scale);
        try_batch([&](int c) {
            return of_scale(fma(step, splat(static_cast<float>(c < 4 ? c - 4 : c - 3)), scale));
        });
    }

    void search_lines(const Extremes& range) {
        F32 lowest = range.lowest;
        if constexpr (kFormat.has_factors()) {
            lowest = select(less(zero(), unit_.offset), lowest, at_most(zero(), lowest));
        }
        const F32 span = sub(range.highest, lowest);
        const F32 centre = fma(span, splat(0.5F), lowest);
        const Pair first = best_;
        // The span takes from kFewest to kMost steps, and the levels move by shares of one.
        constexpr int kRows = kFormat.has_factors() ? 6 : 10;
        constexpr float kFewest = 0.88F * kGrid.highest, kMost = kGrid.highest + 2;
        float spacing = (kMost - kFewest) / kRows;
        float shift = 0.17F;
        for (int row = 0; row < kRows; row++) {
            const F32 scale = mul(span, splat(1 / (kFewest + spacing * static_cast<float>(row))));
            try_batch([&](int c) {
                if (row + c == 0) return first;
                const float steps = shift * (static_cast<float>(c) - 3.75F + (row % 2 ? 0.5F : 0));
                return line_through(scale, fma(scale, splat(steps), centre));
            });
        }
        for (int round = 0; round < (kFormat.has_factors() ? 1 : 2); round++) {
            spacing /= 2;
            shift /= 2;
            const Pair line = Round::line(unit_, best_);
            const F32 middle = fma(line.scale, splat(kGrid.highest / 2), line.offset);
            const F32 wider = stride(mul(line.scale, splat(spacing / kGrid.highest)), unit_.scale);
            const F32 higher = stride(mul(line.scale, splat(shift)), unit_.offset);
            try_batch([&](int c) {
                const int around = c < 4 ? c : c + 1;  // of a square of nine, without its centre
                const int across = around % 3 - 1, up = around / 3 - 1;
                return line_through(fma(wider, splat(static_cast<float>(across)), line.scale),
                                    fma(higher, splat(static_cast<float>(up)), middle));
            });
        }
    }

    Trials& trials_;
    Pair unit_;
    Pair per_unit_;
    Pair best_;
    Least least_;
};

}  // namespace
}  // namespace gg
