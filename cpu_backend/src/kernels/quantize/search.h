// The searches that the formats share. Each rounds a group to a grid from several starts, fits the
// scale to the codes that result by least squares, and keeps the fit of least error.
#pragma once

#include "kernels/quantize/grids.h"

namespace gg {
namespace {

// Least squares distrusts a spread of codes below this share of their weight: it may be rounding.
constexpr float kDamping = 0x1p-12F;

inline F32 nonzero(F32 x) {
    return select(less(magnitude(x), splat(kNegligible)), splat(kNegligible), x);
}
inline F32 reciprocal(F32 x) { return div(splat(1), nonzero(x)); }

// Calls visit(x, weigh) for each value, where weigh(v) is v times the value's weight.
template <class Visit>
void each_value(const Group& group, Visit visit) {
    const auto run = [&](auto weigh_at) {
#pragma GCC unroll 1
        for (int first = 0; first < group.count; first += 4) {
#pragma GCC unroll 4
            for (int i = 0; i < 4; i++) {
                visit(group.values[first + i], [&](F32 v) { return weigh_at(first + i, v); });
            }
        }
    };
    if (group.weights == nullptr) return run([](int, F32 v) { return v; });
    run([&](int i, F32 v) { return mul(group.weights[i], v); });
}

// What takes a value to its place on a grid: the inverse of x = scale * t, or of that plus offset.
struct Scaling {
    F32 inverse;
    F32 operator()(F32 x) const { return mul(x, inverse); }
};
struct Shifting {
    F32 inverse;
    F32 offset;
    F32 operator()(F32 x) const { return mul(sub(x, offset), inverse); }
};

// Weighted sums over the residuals r = t - q, where q is the level nearest to t. Sums over t itself
// would be large and nearly equal, and the error is their difference.
struct Residuals {
    F32 r = zero();
    F32 rr = zero();
    F32 rq = zero();

    template <class Grid, class Place>
    Residuals(const Group& group, const Grid& grid, Place place) {
        each_value(group, [&](F32 x, auto weigh) {
            const F32 t = place(x);
            const F32 level = grid.level(t);
            const F32 residual = sub(t, level);
            const F32 weighted = weigh(residual);
            r = add(r, weighted);
            rr = add(rr, mul(weighted, residual));
            rq = add(rq, mul(weighted, level));
        });
    }
};

// The least of the errors offered to it, in each lane. A tie goes to the earlier one.
class Least {
public:
    Mask improved_by(F32 error) {
        const Mask better = less(error, error_);
        error_ = select(better, error, error_);
        return better;
    }

private:
    F32 error_ = as_float(splat_bits(kInfinityBits));
};

// The first `count` of a list of starts.
template <class Start>
struct Starts {
    const Start* list;
    int count;

    const Start* begin() const { return list; }
    const Start* end() const { return list + count; }
};

// A start is the place on the grid that it gives to `peak`.
template <class Grid>
GG_KERNEL Slope fit_scale(const Group& group, Grid grid, F32 peak, Starts<float> starts) {
    peak = nonzero(peak);
    const F32 per_peak = reciprocal(peak);
    F32 xx = square(splat(kNegligible));
    each_value(group, [&](F32 x, auto weigh) { xx = add(xx, mul(weigh(x), x)); });

    Least least;
    Slope best{zero(), zero()};
    for (const float start : starts) {
        const F32 inverse = mul(per_peak, splat(start));
        const F32 step = mul(peak, splat(1 / start));
        const Residuals sums(group, grid, Scaling{inverse});
        const F32 tt = mul(xx, square(inverse));
        const F32 qq =
            at_least(mul(tt, splat(kDamping)), sub(sub(tt, sums.rr), add(sums.rq, sums.rq)));
        const F32 stretch = div(sums.rq, qq);
        // A fit that is exact but for rounding must not displace a start that is exact.
        const F32 error =
            mul(sub(mul(sums.rr, splat(1 + 0x1p-8F)), mul(stretch, sums.rq)), square(step));
        const Mask better = least.improved_by(error);
        best.scale = select(better, add(step, mul(step, stretch)), best.scale);
        best.stiffness = select(better, qq, best.stiffness);
    }
    return best;
}

// How far past the grid's ends a start puts the lowest and the highest value, in steps.
struct Overhang {
    float below;
    float above;
};

// A line whose offset is at most `highest_offset`, for a grid that starts at zero.
GG_KERNEL inline Line fit_line(const Group& group, Integers grid, F32 highest_offset,
                               Starts<Overhang> starts) {
    const Extremes range(group.values, group.count);
    const F32 lowest = at_most(highest_offset, range.lowest);
    const F32 span = nonzero(sub(range.highest, lowest));
    const F32 per_span = reciprocal(span);

    F32 weight = zero();
    F32 moment = zero();
    each_value(group, [&](F32 x, auto weigh) {
        weight = add(weight, weigh(splat(1)));
        moment = add(moment, weigh(sub(x, lowest)));
    });
    const F32 per_weight = div(splat(1), weight);
    const F32 rise = mul(moment, per_weight);  // from the lowest value to the mean
    const F32 mean = add(lowest, rise);
    F32 xx = zero();
    each_value(group,
               [&](F32 x, auto weigh) { xx = add(xx, mul(weigh(sub(x, mean)), sub(x, mean))); });

    Least least;
    Line best{{zero(), zero()}, zero(), zero(), weight};
    for (const Overhang& start : starts) {
        const float steps = grid.highest + start.below + start.above;
        const F32 inverse = mul(per_span, splat(steps));
        const F32 step = mul(span, splat(1 / steps));
        const F32 offset = at_most(highest_offset, add(lowest, mul(step, splat(start.below))));
        const Residuals sums(group, grid, Shifting{inverse, offset});

        // From here on, sums are taken about the means.
        const F32 mean_r = mul(sums.r, per_weight);
        const F32 mean_q = sub(mul(sub(rise, sub(offset, lowest)), inverse), mean_r);
        const F32 rr = sub(sums.rr, mul(sums.r, mean_r));
        const F32 rq = sub(sums.rq, mul(sums.r, mean_q));
        const F32 tt = mul(xx, square(inverse));
        const F32 qq = at_least(mul(weight, splat(kDamping)), sub(sub(tt, rr), add(rq, rq)));
        const F32 stretch = div(rq, qq);
        const F32 fitted_offset = add(offset, mul(step, sub(mean_r, mul(stretch, mean_q))));

        // A fit whose offset can't be stored gives way to its start.
        const Mask barred = less(highest_offset, fitted_offset);
        const F32 error = select(barred, sums.rr, sub(rr, mul(stretch, rq)));
        const Mask better = least.improved_by(mul(error, square(step)));
        best.scale =
            select(better, select(barred, step, add(step, mul(step, stretch))), best.scale);
        best.offset = select(better, select(barred, offset, fitted_offset), best.offset);
        best.stiffness = select(better, qq, best.stiffness);
        best.mean_level = select(better, mean_q, best.mean_level);
    }
    return best;
}

// The integers from `lowest` to `highest`, in the order of their distance from a target.
class Neighbours {
public:
    Neighbours(F32 target, Integers allowed)
        : allowed_(allowed),
          nearest_(allowed.level(target)),
          direction_(select(less(target, nearest_), splat(-1), splat(1))) {}

    F32 operator[](int rank) const {
        const int distance = rank % 2 == 0 ? -rank / 2 : (rank + 1) / 2;
        const F32 away = mul(direction_, splat(static_cast<float>(distance)));
        return allowed_.clamped(add(nearest_, away));
    }

private:
    Integers allowed_;
    F32 nearest_;
    F32 direction_;
};

// The best of the `tries` multiples of `unit` nearest to `scale`, as the multiplier.
template <class Grid>
GG_KERNEL F32 round_scale(const Group& group, Grid grid, F32 scale, F32 unit, Integers allowed,
                          int tries) {
    const Neighbours multipliers(mul(scale, reciprocal(unit)), allowed);
    Least least;
    F32 best = zero();
    for (int rank = 0; rank < tries; rank++) {
        const F32 step = nonzero(mul(unit, multipliers[rank]));
        const F32 error = mul(Residuals(group, grid, Scaling{reciprocal(step)}).rr, square(step));
        best = select(least.improved_by(error), multipliers[rank], best);
    }
    return best;
}

// Likewise for a line: `tries` scales, each with the `offset_tries` offsets that suit it best.
GG_KERNEL inline Pair round_line(const Group& group, Integers grid, const Line& line,
                                 const Pair& unit, Integers allowed, int tries, int offset_tries) {
    const Neighbours scales(mul(line.scale, reciprocal(unit.scale)), allowed);
    const F32 per_offset_unit = reciprocal(unit.offset);
    Least least;
    Pair best{zero(), zero()};
    for (int rank = 0; rank < tries; rank++) {
        const F32 step = nonzero(mul(unit.scale, scales[rank]));
        const F32 inverse = reciprocal(step);
        const Neighbours offsets(mul(line.offset_for(step), per_offset_unit), allowed);
        for (int offset_rank = 0; offset_rank < offset_tries; offset_rank++) {
            const Shifting place{inverse, mul(unit.offset, offsets[offset_rank])};
            const Mask better =
                least.improved_by(mul(Residuals(group, grid, place).rr, square(step)));
            best.scale = select(better, scales[rank], best.scale);
            best.offset = select(better, offsets[offset_rank], best.offset);
        }
    }
    return best;
}

// The codes of a group's values, four to a word.
template <class Grid, class Place>
GG_KERNEL void encode_group(const F32* values, int count, Grid grid, Place place, U32* codes) {
    for (const F32* v = values; v < values + count; v += 4) {
        const auto code = [&](int i) { return grid.code(place(v[i])); };
        *codes++ =
            bit_or(bit_or(code(0), shl(code(1), 8)), bit_or(shl(code(2), 16), shl(code(3), 24)));
    }
}

}  // namespace
}  // namespace gg
