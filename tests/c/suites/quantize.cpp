// The quantisers: their error as base decodes it, their limits, and one hash of their bytes.
#include <cmath>

#include "suites/suites.h"
#include "support/float_modes.h"
#include "support/guarded_buffer.h"
#include "support/random.h"

namespace gg::test {
namespace {

struct QuantizedFormat {
    gg_type type;
    double ggmls_error;  // relative RMS, of ggml_quantize_chunk on sums of four uniform numbers
    double largest;
};

constexpr double kHalf = 65504;
constexpr QuantizedFormat kQuantizedFormats[] = {
    {GG_TYPE_Q4_0, 0.08167, 8 * kHalf},     {GG_TYPE_Q4_1, 0.07566, 16 * kHalf},
    {GG_TYPE_Q5_0, 0.04053, 16 * kHalf},    {GG_TYPE_Q5_1, 0.03662, 32 * kHalf},
    {GG_TYPE_Q8_0, 0.00508, 127 * kHalf},   {GG_TYPE_Q2_K, 0.28804, 60 * kHalf},
    {GG_TYPE_Q3_K, 0.14577, 128 * kHalf},   {GG_TYPE_Q4_K, 0.06885, 1008 * kHalf},
    {GG_TYPE_Q5_K, 0.03483, 2016 * kHalf},  {GG_TYPE_Q6_K, 0.01698, 4096 * kHalf},
    {GG_TYPE_IQ4_NL, 0.07379, 127 * kHalf}, {GG_TYPE_IQ4_XS, 0.07433, 4064 * kHalf},
    {GG_TYPE_MXFP4, 0.11100, 0x1.8p127}};

using Floats = std::vector<float>;

Floats bell_values(int64_t count, Random& random) {
    Floats values(count);
    for (float& value : values) {
        double sum = 0;
        for (int i = 0; i < 4; ++i) sum += random.between(-1, 1);
        value = static_cast<float>(sum);
    }
    return values;
}

// Runs of 256 that take every branch of the searches. Only exact operations make them.
Floats awkward_values(const QuantizedFormat& format, Random& random) {
    Floats values;
    const auto add_run = [&](auto change) {
        const Floats run = bell_values(256, random);
        for (int i = 0; i < 256; ++i) values.push_back(static_cast<float>(change(run[i], i)));
    };
    for (const int exponent : {-135, -122, -30, -22, -16, -9, 0, 13}) {
        add_run([&](float x, int) { return std::ldexp(x, exponent); });
    }
    add_run([](float x, int) { return std::copysign(0.0F, x); });
    add_run([](float x, int i) { return i % 50 == 0 ? x : std::copysign(0.0F, x); });
    add_run([](float x, int) { return x < 0 ? -0.0F : x; });
    add_run([](float x, int) { return x + 9; });
    add_run([](float x, int i) { return i < 128 ? x + 4 : x - 4; });
    add_run([](float x, int) { return std::floor(x * 4) / 2; });  // many ties
    add_run([](float x, int i) { return std::ldexp(x, -(i / 16)); });
    add_run([](float, int) { return 0.3F; });
    add_run([&](float x, int) { return -std::fabs(x) * format.largest / 6; });
    return values;
}

Floats uneven_importance(int64_t cols, Random& random) {
    Floats importance(cols);
    for (int64_t i = 0; i < cols; ++i) {
        const int exponent = static_cast<int>(random.below(i % 128 < 64 ? 6 : 40));
        importance[i] = i % 128 / 32 == 1 || i % 11 == 0 ? 0 : std::ldexp(1.5F, exponent);
    }
    return importance;
}

// Between guard pages. The rows of x lie `padding` bytes apart.
Array quantized(const Array& x, int64_t cols, const Floats& importance, gg_type format,
                Edge edge = Edge::kBack, int64_t padding = 0) {
    const int64_t rows = x.size() / cols, used = cols * x.width(), row_bytes = used + padding;
    std::vector<char> padded((rows - 1) * row_bytes + used, '\xFF');
    for (int64_t row = 0; row < rows; ++row) {
        std::memcpy(&padded[row * row_bytes], x.data(row * cols), used);
    }
    Array blocks(format, x.size() / gg_type_block_values(format));
    const GuardedCopy src(padded, edge), weights(importance, edge), dst(blocks, edge);
    const auto* given = importance.empty() ? nullptr : reinterpret_cast<float*>(weights.data());
    GG_EXPECT(gg_cpu_quantize(src.data(), x.type(), rows, cols, row_bytes, given, dst.data(),
                              format, nullptr) == GG_OK);
    std::memcpy(blocks.data(), dst.data(), blocks.bytes());
    return blocks;
}

Array as_array(const Floats& values) {
    Array array(GG_TYPE_F32, static_cast<int64_t>(values.size()));
    std::memcpy(array.data(), values.data(), array.bytes());
    return array;
}

bool same_blocks(const Array& a, const Array& b, int64_t first_of_b = 0) {
    return std::memcmp(a.data(), b.data(first_of_b), a.bytes()) == 0;
}

void add_to_hash(uint64_t& hash, const Array& blocks) {  // FNV-1a
    for (int64_t i = 0; i < blocks.bytes(); ++i) {
        hash = (hash ^ static_cast<uint8_t>(blocks.data()[i])) * 0x100000001B3;
    }
}

void test_quantizer_error(const QuantizedFormat& format, uint64_t& hash) {
    const Case scope("error");
    Random random(11);
    const Array x = as_array(bell_values(8192, random));
    const Array blocks = quantized(x, 512, {}, format.type);
    const Array y = base_cast(blocks, GG_TYPE_F32);
    double error = 0, size = 0;
    for (int64_t i = 0; i < x.size(); ++i) {
        error += std::pow(y.value(i) - x.value(i), 2);
        size += std::pow(x.value(i), 2);
    }
    // So few values leave the error uncertain by about 1%.
    GG_EXPECT(std::sqrt(error / size) < 1.02 * format.ggmls_error);
    add_to_hash(hash, blocks);
}

void test_awkward_blocks(const QuantizedFormat& format, bool weighted, uint64_t& hash) {
    const Case scope(weighted ? "awkward values, with importance" : "awkward values");
    Random random(12);
    const Array x = as_array(awkward_values(format, random));
    const Floats importance = weighted ? uneven_importance(256, random) : Floats();
    const Array blocks = quantized(x, 256, importance, format.type);
    const Array y = base_cast(blocks, GG_TYPE_F32);
    for (int64_t first = 0; first < x.size(); first += 256) {
        double peak = 0, error = 0;
        for (int64_t i = first; i < first + 256; ++i) {
            peak = std::max(peak, std::fabs(x.value(i)));
            error += std::pow(y.value(i) - x.value(i), 2) / 256;
        }
        // No scale of MXFP4 has a level near 5, and a block may hold nothing else.
        const double plain_share = format.type == GG_TYPE_MXFP4 ? 0.2 : format.ggmls_error;
        const double share = weighted ? 0.5 : plain_share;
        GG_EXPECT(std::sqrt(error) <= (peak == 0 ? 0 : share * peak + 0x1p-21));
    }
    add_to_hash(hash, blocks);
    if (quick_run) return;
    Array again;
    in_each_float_mode([&] { again = quantized(x, 256, importance, format.type); },
                       [&] { GG_EXPECT(same_blocks(again, blocks)); });
}

// Fewer rows leave part of a vector empty, and the rows' places in it change with the first row.
void test_rows_are_independent(gg_type format, gg_type from, int64_t row_blocks) {
    const Case scope(pair_name(from, format) + text(", rows of %" PRId64, row_blocks));
    Random random(13);
    const int64_t cols = row_blocks * gg_type_block_values(format), rows = quick_run ? 3 : 19;
    const Array x = base_cast(as_array(bell_values(rows * cols, random)), from);
    const Floats importance = uneven_importance(cols, random);
    const Array whole = quantized(base_cast(x, GG_TYPE_F32), cols, importance, format);
    for (const Edge edge : kEdges) {
        const int64_t first = random.below(rows);
        Array part(from);
        part.append(x, first * cols, (rows - first) * cols);
        const Array blocks = quantized(part, cols, importance, format, edge, random.below(7));
        GG_EXPECT(same_blocks(blocks, whole, first * row_blocks));
    }
}

// Values that are already ternary, or in Q1_0 binary, come back. Others add to the hash.
void test_narrow_format(gg_type format, uint64_t& hash) {
    const Case scope("ternary values");
    Random random(14);
    Floats values = bell_values(1024, random);
    add_to_hash(hash, quantized(as_array(values), 256, {}, format));
    add_to_hash(hash, quantized(as_array(values), 256, uneven_importance(256, random), format));
    const float least = format == GG_TYPE_Q1_0 ? 0 : 0.5F;
    for (float& value : values) value = std::fabs(value) < least ? 0 : std::copysign(0.375F, value);
    const Array y = base_cast(quantized(as_array(values), 256, {}, format), GG_TYPE_F32);
    for (int64_t i = 0; i < y.size(); ++i) GG_EXPECT(y.value(i) == values[i]);
}

// Each input is kLink of the one before it, plus noise, so e H e' takes one pass over a row.
void test_moments(gg_type format) {
    const Case scope("a matrix of importance");
    constexpr double kLink = 0.9;
    constexpr int64_t kCols = 256;
    const int64_t rows = quick_run ? 3 : 35;
    Floats moments(kCols * kCols), powers(kCols, 1);
    for (int64_t i = 1; i < kCols; ++i) powers[i] = static_cast<float>(powers[i - 1] * kLink);
    for (int64_t i = 0; i < kCols * kCols; ++i)
        moments[i] = powers[std::abs(i / kCols - i % kCols)];
    Random random(15);
    const Array x = as_array(bell_values(rows * kCols, random));
    const auto loss = [&](const Array& blocks) {
        const Array y = base_cast(blocks, GG_TYPE_F32);
        double sum = 0, carried = 0;
        for (int64_t i = 0; i < x.size(); ++i) {
            const double error = y.value(i) - x.value(i);
            if (i % kCols == 0) carried = 0;
            sum += error * (error + 2 * carried);
            carried = kLink * (carried + error);
        }
        return sum;
    };
    const Array plain = quantized(x, kCols, Floats(kCols, 1), format);
    Array swept = plain;
    const GuardedCopy src(x, Edge::kBack), matrix(moments, Edge::kBack), dst(swept, Edge::kBack);
    const auto call = [&](const void* given) {
        return gg_cpu_quantize_moments(src.data(), GG_TYPE_F32, rows, kCols, 4 * kCols,
                                       static_cast<const float*>(given), dst.data(), format,
                                       nullptr);
    };
    GG_EXPECT(call(matrix.data()) == GG_OK);
    moments.back() = NAN;
    GG_EXPECT(call(moments.data()) == GG_ERROR_ARGUMENT && call(nullptr) == GG_ERROR_ARGUMENT);
    std::memcpy(swept.data(), dst.data(), swept.bytes());
    GG_EXPECT(loss(swept) < 0.5 * loss(plain));
}

void test_refused_values(const QuantizedFormat& format) {
    const Case scope("refused values");
    constexpr int64_t kRows = 20, kLast = kRows * 256 - 1;
    const std::vector<char> untouched(kRows * 8 * 34, 7);
    std::vector<char> dst = untouched;
    const auto expect = [&](float value, int64_t index, gg_status status) {
        Floats x(kRows * 256, 1);
        x[kLast] = x[index] = value;
        int64_t refused = -1;
        GG_EXPECT(gg_cpu_quantize(x.data(), GG_TYPE_F32, kRows, 256, 1024, nullptr, dst.data(),
                                  format.type, &refused) == status);
        GG_EXPECT(refused == index && dst == untouched);
    };
    const float too_large = std::nextafter(static_cast<float>(format.largest), INFINITY);
    for (const int64_t index : {int64_t{0}, int64_t{4217}, kLast}) {
        expect(NAN, index, GG_ERROR_ARGUMENT);
        expect(-INFINITY, index, GG_ERROR_ARGUMENT);
        expect(-too_large, index, GG_ERROR_OVERFLOW);
    }
}

void test_quantize_statuses() {
    const Case scope("statuses");
    float x[32] = {}, importance[32] = {};
    char dst[34] = {7};
    const auto call = [&](const void* src, gg_type from, int64_t rows, int64_t cols, void* blocks,
                          gg_type format) {
        int64_t refused = 0;
        const gg_status status =
            gg_cpu_quantize(src, from, rows, cols, 128, importance, blocks, format, &refused);
        GG_EXPECT(refused == -1);
        return status;
    };
    const gg_type f32 = GG_TYPE_F32, block = GG_TYPE_Q8_0;
    for (const gg_type bad : kUnknownTypeList) {
        GG_EXPECT(call(x, bad, 1, 32, dst, block) == GG_ERROR_TYPE);
        GG_EXPECT(call(x, f32, 1, 32, dst, bad) == GG_ERROR_TYPE);
    }
    GG_EXPECT(call(x, GG_TYPE_F64, 1, 32, dst, block) == GG_ERROR_TYPE);
    GG_EXPECT(call(x, block, 1, 32, dst, block) == GG_ERROR_TYPE);
    GG_EXPECT(call(x, f32, 1, 32, dst, GG_TYPE_F16) == GG_ERROR_TYPE);
    GG_EXPECT(call(x, f32, 1, 31, dst, block) == GG_ERROR_ARGUMENT);
    GG_EXPECT(call(nullptr, f32, 1, 32, dst, block) == GG_ERROR_ARGUMENT);
    GG_EXPECT(call(x, f32, 1, 32, nullptr, block) == GG_ERROR_ARGUMENT);
    for (const int64_t none : {0, -1}) {
        GG_EXPECT(call(x, f32, none, 32, dst, block) == GG_OK);
        GG_EXPECT(call(x, f32, 1, none, dst, block) == GG_OK);
    }
    for (const float bad : {-1.0F, NAN, INFINITY}) {
        importance[31] = bad;
        GG_EXPECT(call(x, f32, 1, 32, dst, block) == GG_ERROR_ARGUMENT);
    }
    GG_EXPECT(dst[0] == 7);
}

}  // namespace

void test_quantize() {
    uint64_t hash = 0xCBF29CE484222325;
    for (const QuantizedFormat& format : kQuantizedFormats) {
        const Case scope(gg_type_name(format.type));
        test_quantizer_error(format, hash);
        for (const bool weighted : {false, true}) test_awkward_blocks(format, weighted, hash);
        test_refused_values(format);
        test_moments(format.type);
        for (const gg_type from : kComputeTypeList) {
            test_rows_are_independent(format.type, from, 1);
            if (!quick_run) test_rows_are_independent(format.type, from, 5);
        }
    }
    for (const gg_type format :
         {GG_TYPE_TQ1_0, GG_TYPE_TQ2_0, GG_TYPE_Q1_0, GG_TYPE_Q2_0, GG_TYPE_NVFP4}) {
        const Case scope(gg_type_name(format));
        test_narrow_format(format, hash);
        test_rows_are_independent(format, GG_TYPE_BF16, 3);
        test_moments(format);
    }
    test_quantize_statuses();
    print_hash("blocks", hash);
}

}  // namespace gg::test
