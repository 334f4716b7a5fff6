// Base against the reference, and both against results worked out beforehand.
#include <cinttypes>
#include <cmath>

#include "suites/suites.h"
#include "support/inputs.h"
#include "support/mapping.h"

namespace gg::test {
namespace {

struct KnownCast {
    gg_type from;
    uint64_t code;
    gg_type to;
    uint64_t ieee, saturate;
};

// Inputs that other libraries got wrong.
constexpr KnownCast kKnownCasts[] = {
    {GG_TYPE_F32, 0x7F800001, GG_TYPE_F16, 0x7E00, 0x7E00},
    {GG_TYPE_F32, 0xFFC12345, GG_TYPE_F16, 0xFE09, 0xFE09},
    {GG_TYPE_F32, 0x7FA00000, GG_TYPE_F16, 0x7F00, 0x7F00},
    {GG_TYPE_F32, 0x7FFFFFFF, GG_TYPE_F16, 0x7FFF, 0x7FFF},
    {GG_TYPE_F32, 0x7F800001, GG_TYPE_BF16, 0x7FC0, 0x7FC0},
    {GG_TYPE_F32, 0xFFC12345, GG_TYPE_BF16, 0xFFC1, 0xFFC1},
    {GG_TYPE_F32, 0x7FA00000, GG_TYPE_BF16, 0x7FE0, 0x7FE0},
    {GG_TYPE_F32, 0x7FFFFFFF, GG_TYPE_BF16, 0x7FFF, 0x7FFF},
    {GG_TYPE_F32, 0x34200000, GG_TYPE_F16, 0x0002, 0x0002},
    {GG_TYPE_F32, 0x34200001, GG_TYPE_F16, 0x0003, 0x0003},
    {GG_TYPE_F32, 0x34600000, GG_TYPE_F16, 0x0004, 0x0004},
    {GG_TYPE_F32, 0x477FEFFF, GG_TYPE_F16, 0x7BFF, 0x7BFF},
    {GG_TYPE_F32, 0x477FF000, GG_TYPE_F16, 0x7C00, 0x7BFF},
    {GG_TYPE_F32, 0xFF800000, GG_TYPE_F16, 0xFC00, 0xFC00},
    {GG_TYPE_F32, 0x00400000, GG_TYPE_BF16, 0x0040, 0x0040},
    {GG_TYPE_F32, 0x00010000, GG_TYPE_BF16, 0x0001, 0x0001},
    {GG_TYPE_F64, 0x3FF0020000001000, GG_TYPE_F16, 0x3C01, 0x3C01},   // 1 + 2^-11 + 2^-40
    {GG_TYPE_F64, 0x3FF0100000001000, GG_TYPE_BF16, 0x3F81, 0x3F81},  // 1 + 2^-8 + 2^-40
    {GG_TYPE_BF16, 0x477F, GG_TYPE_F16, 0x7BF8, 0x7BF8},
    {GG_TYPE_BF16, 0x4780, GG_TYPE_F16, 0x7C00, 0x7BFF},
    {GG_TYPE_BF16, 0x3300, GG_TYPE_F16, 0x0000, 0x0000},
    {GG_TYPE_F32, 0x43E80000, GG_TYPE_E4M3FN, 0x7E, 0x7E},  // 464
    {GG_TYPE_F32, 0x43E88000, GG_TYPE_E4M3FN, 0x7F, 0x7E},  // 465
    {GG_TYPE_F32, 0x447A0000, GG_TYPE_E4M3FN, 0x7F, 0x7E},  // 1000
    {GG_TYPE_F32, 0xFF800000, GG_TYPE_E4M3FN, 0xFF, 0xFE},
    {GG_TYPE_F32, 0x47700000, GG_TYPE_E5M2, 0x7C, 0x7B},  // 61440
    {GG_TYPE_F16, 0x0001, GG_TYPE_F32, 0x33800000, 0x33800000},
    {GG_TYPE_F16, 0x7C01, GG_TYPE_F32, 0x7FC02000, 0x7FC02000},
    {GG_TYPE_BF16, 0x7F81, GG_TYPE_F32, 0x7F810000, 0x7F810000},
};

void test_known_casts() {
    for (const KnownCast& known : kKnownCasts) {
        const Case scope(pair_name(known.from, known.to) + text(" of %" PRIX64, known.code));
        Array src(known.from);
        src.push_code(known.code);
        for (const gg_overflow mode : {GG_OVERFLOW_IEEE, GG_OVERFLOW_SATURATE}) {
            const uint64_t wanted = mode == GG_OVERFLOW_IEEE ? known.ieee : known.saturate;
            GG_EXPECT(reference_cast(known.code, known.from, known.to, mode) == wanted);
            GG_EXPECT(base_cast(src, known.to, mode).code(0) == wanted);
        }
    }
}

void test_base_against_reference(gg_type from, gg_type to, gg_overflow mode) {
    const Case scope(pair_name(from, to) + (mode == GG_OVERFLOW_IEEE ? "" : ", saturating"));
    const Array& src = cast_inputs(from, to);
    const Array got = base_cast(src, to, mode);
    const Format& target = format_of(to);
    for (int64_t i = 0; i < src.size(); ++i) {
        const uint64_t code = got.code(i), wanted = reference_cast(src.code(i), from, to, mode);
        const bool same_kind_of_nan =
            target.is_nan(code) && target.is_nan(wanted) && !((code ^ wanted) & target.sign());
        if (code == wanted || (same_kind_of_nan && !keeps_payload(from, to))) continue;
        fail(text("%" PRIX64 " gives %" PRIX64 ", not %" PRIX64, src.code(i), code, wanted));
    }
}

// gg_cast is right in the default environment, so the other spellings are held against it.
template <class From, class To>
void test_base_functions(gg_type from, gg_type to, To (*by_value)(From),
                         void (*by_row)(const From*, To*, int64_t)) {
    const Array& src = cast_inputs(from, to);
    Mapping mapping{pair_name(from, to) + " by row",
                    Interface::kTyped,
                    [=](const Rows& r) { by_row((const From*)r.x, (To*)r.z, r.n); },
                    {{src, Array(), Expected(base_cast(src, to))}},
                    {Output::kSeparate}};
    check_mapping(mapping);
    mapping.name = pair_name(from, to) + " by value";
    mapping.run = [=](const Rows& r) {
        std::transform((const From*)r.x, (const From*)r.x + r.n, (To*)r.z, by_value);
    };
    check_values(mapping);
}

void test_type_descriptions() {
    const int64_t sizes[][2] = {{32, 18},  {32, 20},   {32, 22},   {32, 24},   {32, 34},
                                {256, 84}, {256, 110}, {256, 144}, {256, 176}, {256, 210},
                                {32, 18},  {256, 136}, {32, 17},   {256, 50},  {256, 56},
                                {256, 66}, {256, 74},  {256, 82},  {256, 98},  {256, 110},
                                {256, 54}, {256, 66},  {128, 18},  {64, 18},   {64, 36}};
    for (const gg_type type : kBlockTypeList) {
        const auto& [values, bytes] = sizes[type - GG_TYPE_Q4_0];
        GG_EXPECT(gg_type_block_values(type) == values && gg_type_block_bytes(type) == bytes);
    }
    for (const gg_type type : kFloatTypeList) {
        const Format& format = format_of(type);
        GG_EXPECT(gg_type_block_values(type) == 1);
        GG_EXPECT(8 * gg_type_block_bytes(type) == 1 + format.exponent_bits + format.fraction_bits);
    }
    GG_EXPECT(std::string(gg_type_name(GG_TYPE_BF16)) == "bfloat16");
    GG_EXPECT(std::string(gg_type_name(GG_TYPE_Q4_K)) == "Q4_K");
    for (const gg_type type : kUnknownTypeList) {
        GG_EXPECT(!gg_type_name(type) && !gg_type_block_values(type) && !gg_type_block_bytes(type));
    }
}

// The Python tests hold every block type against the gguf package. This one runs big-endian too.
void test_known_block() {
    Array block(GG_TYPE_Q4_0, 1);
    block.data()[1] = 0x38;  // the scale is 0.5
    for (int i = 0; i < 16; ++i) block.data()[2 + i] = static_cast<char>(i | (15 - i) << 4);
    const Array values = base_cast(block, GG_TYPE_F32);
    for (int i = 0; i < 16; ++i) {
        GG_EXPECT(values.value(i) == 0.5 * (i - 8) && values.value(16 + i) == 0.5 * (7 - i));
    }
}

}  // namespace

void test_base() {
    test_type_descriptions();
    test_known_casts();
    test_known_block();
    for (const gg_type from : kFloatTypeList) {
        for (const gg_type to : kFloatTypeList) {
            test_base_against_reference(from, to, GG_OVERFLOW_IEEE);
            test_base_against_reference(from, to, GG_OVERFLOW_SATURATE);
        }
    }
    test_base_functions(GG_TYPE_F32, GG_TYPE_F16, gg_fp32_to_fp16, gg_fp32_to_fp16_row);
    test_base_functions(GG_TYPE_F16, GG_TYPE_F32, gg_fp16_to_fp32, gg_fp16_to_fp32_row);
    test_base_functions(GG_TYPE_F32, GG_TYPE_BF16, gg_fp32_to_bf16, gg_fp32_to_bf16_row);
    test_base_functions(GG_TYPE_BF16, GG_TYPE_F32, gg_bf16_to_fp32, gg_bf16_to_fp32_row);
}

}  // namespace gg::test
