#include "ops/reach.h"

#include <algorithm>
#include <cmath>

#include "formats/list.h"
#include "kernels/quantize/table.h"

namespace gg {
namespace {

// The most that a scale times a code comes to, and the most that an offset adds.
struct Reach {
    double product;
    double offset = 0;
};

Reach reach_of(gg_type type) {
    Reach reach = {};
    with_block_format(type, [&](auto named) {
        const BlockFormat& format = named.kFormat;
        const SplitField& factors = format.factors;
        const int factor = std::max({1, -factors.lowest(), factors.highest()});
        // A greater power of two would decode as infinity.
        const double scale = format.has_exponent()     ? 0x1p124
                             : format.has_fp8_scales() ? 448.0 / 2
                                                       : kLargestHalf * double(factor);
        reach = {scale * format.largest_level(), format.minimum.present() ? scale : 0};
    });
    return reach;
}

}  // namespace

double largest_value(gg_type format) {
    const Reach reach = reach_of(format);
    return reach.product + reach.offset;
}

bool is_within_reach(gg_type format, const float* block, int64_t& culprit) {
    const float* const end = block + gg_type_block_values(format);
    const double largest = largest_value(format);
    culprit = std::find_if(block, end, [&](float x) { return std::fabs(x) > largest; }) - block;
    if (block + culprit < end) return false;

    const Reach reach = reach_of(format);
    if (reach.offset == 0) return true;
    // Codes count from the offset in one direction, so the offset must reach one end of the block.
    const auto covers = [&](double near, double far) {
        return near >= -reach.offset && far - std::min(near, reach.offset) <= reach.product;
    };
    const auto [lowest, highest] = std::minmax_element(block, end);
    culprit = (-*lowest > *highest ? lowest : highest) - block;
    return covers(*lowest, *highest) || covers(-*highest, -*lowest);
}

}  // namespace gg
