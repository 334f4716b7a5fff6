#include "support/products.h"

#include <algorithm>
#include <cmath>

#include "support/inputs.h"
#include "support/matrix.h"

namespace gg::test {

// A block is random bytes, drawn until its values are of a moderate size.
Array random_weight(gg_type type, int64_t values, Random& random) {
    if (gg_type_block_values(type) == 1) return uniform(type, values, -2, 2, random);
    const int64_t count = gg_type_block_values(type);
    Array blocks(type, values / count);
    std::vector<float> decoded(count);
    const auto moderate = [&](int64_t block) {
        gg_cpu_cast(blocks.data(block), type, decoded.data(), GG_TYPE_F32, GG_OVERFLOW_IEEE, count);
        return std::all_of(decoded.begin(), decoded.end(), [](float value) {
            return value == 0 || (std::fabs(value) > 1e-9F && std::fabs(value) < 1e3F);
        });
    };
    for (int64_t block = 0; block < blocks.size(); ++block) {
        do {
            for (int64_t i = 0; i < blocks.width(); ++i)
                blocks.data(block)[i] = char(random.bits());
        } while (!moderate(block));
    }
    return blocks;
}

void check_product(const Array& y, const Array& x_array, const Array& weight,
                   const Array& bias_array, gg_compute compute, int64_t k) {
    const auto x = to_doubles(x_array), bias = to_doubles(bias_array);
    const auto w = to_doubles(base_cast(weight, GG_TYPE_F32));
    std::vector<double> exact, bounds;
    for (size_t row = 0; row < x.size(); row += k) {
        std::vector<double> largest(k / 32 + 1);
        for (int64_t i = 0; i < k; ++i) {
            largest[i / 32] = std::max(largest[i / 32], std::fabs(x[row + i]));
        }
        for (size_t column = 0; column < w.size(); column += k) {
            const double start = bias.empty() ? 0 : bias[column / k];
            double sum = start, size = 0, steps = 0;
            for (int64_t i = 0; i < k; ++i) {
                sum += x[row + i] * w[column + i];
                size += std::fabs(x[row + i] * w[column + i]);
                steps += largest[i / 32] * std::fabs(w[column + i]);
            }
            const double extra[] = {0, 0x1p-7 * size, steps / 250};
            exact.push_back(sum);
            bounds.push_back(double(k + 2) * 0x1p-24 * (size + std::fabs(start)) + extra[compute]);
        }
    }
    check_close(y, exact, bounds);
}

}  // namespace gg::test
