// The float formats, from their definitions, in float64 arithmetic. Shares no code with base.
#pragma once

#include <gg/base.h>

#include <cstdint>
#include <cstring>

namespace gg::test {

constexpr gg_type kComputeTypeList[] = {GG_TYPE_F32, GG_TYPE_F16, GG_TYPE_BF16};
constexpr gg_type kFloatTypeList[] = {GG_TYPE_F32, GG_TYPE_F16,    GG_TYPE_BF16,
                                      GG_TYPE_F64, GG_TYPE_E4M3FN, GG_TYPE_E5M2};
constexpr gg_type kBlockTypeList[] = {
    GG_TYPE_Q4_0,    GG_TYPE_Q4_1,   GG_TYPE_Q5_0,  GG_TYPE_Q5_1,    GG_TYPE_Q8_0,
    GG_TYPE_Q2_K,    GG_TYPE_Q3_K,   GG_TYPE_Q4_K,  GG_TYPE_Q5_K,    GG_TYPE_Q6_K,
    GG_TYPE_IQ4_NL,  GG_TYPE_IQ4_XS, GG_TYPE_MXFP4, GG_TYPE_IQ1_S,   GG_TYPE_IQ1_M,
    GG_TYPE_IQ2_XXS, GG_TYPE_IQ2_XS, GG_TYPE_IQ2_S, GG_TYPE_IQ3_XXS, GG_TYPE_IQ3_S,
    GG_TYPE_TQ1_0,   GG_TYPE_TQ2_0,  GG_TYPE_Q1_0,  GG_TYPE_Q2_0,    GG_TYPE_NVFP4};
constexpr gg_type kUnknownTypeList[] = {gg_type(6), gg_type(31), gg_type(63), gg_type(64),
                                        GG_TYPE_INVALID};

template <class To, class From>
To bit_cast(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}

// A code is an element's bits. Codes without a sign rise with their values.
struct Format {
    int exponent_bits;
    int fraction_bits;
    bool has_infinity;

    int least_exponent() const { return 2 - (1 << (exponent_bits - 1)); }
    uint64_t sign() const { return uint64_t{1} << (exponent_bits + fraction_bits); }
    uint64_t largest() const {
        return has_infinity ? sign() - (uint64_t{1} << fraction_bits) - 1 : sign() - 2;
    }
    bool is_nan(uint64_t code) const { return (code & ~sign()) > largest() + has_infinity; }

    double decode(uint64_t code) const;
    double largest_value() const { return decode(largest()); }
    // To nearest, ties to even. A NaN keeps only its sign.
    uint64_t encode(double value, gg_overflow mode = GG_OVERFLOW_IEEE) const;
    bool overflows(double value) const;
    // The distance between neighbouring values around `value`: one ULP.
    double spacing(double value) const;
    bool is_tie(double value) const;
};

const Format& format_of(gg_type type);
inline bool is_block(gg_type type) { return type >= GG_TYPE_Q4_0; }

// Whether the bits of a NaN are promised, and not only its sign.
bool keeps_payload(gg_type from, gg_type to);
uint64_t reference_cast(uint64_t code, gg_type from, gg_type to, gg_overflow mode);

}  // namespace gg::test
