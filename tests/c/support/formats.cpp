#include "support/formats.h"

#include <algorithm>
#include <cmath>

namespace gg::test {
namespace {

int exponent_in(const Format& format, double value) {
    return value == 0 ? format.least_exponent()
                      : std::max(std::ilogb(value), format.least_exponent());
}

// The nearest code to a finite value, were there no end to the exponents.
uint64_t unbounded_code(const Format& format, double value) {
    const int exponent = exponent_in(format, value);
    const double steps = std::ldexp(std::fabs(value), format.fraction_bits - exponent);  // exact
    auto whole = static_cast<uint64_t>(steps);
    const double rest = steps - static_cast<double>(whole);
    if (rest > 0.5 || (rest == 0.5 && whole % 2 == 1)) ++whole;
    return (uint64_t(exponent - format.least_exponent()) << format.fraction_bits) + whole;
}

uint64_t nan_with_payload(uint64_t code, gg_type from, gg_type to) {
    const Format& source = format_of(from);
    const Format& target = format_of(to);
    const uint64_t fraction = code & ((uint64_t{1} << source.fraction_bits) - 1);
    const int shift = target.fraction_bits - source.fraction_bits;
    const uint64_t payload = shift > 0 ? fraction << shift : fraction >> -shift;
    const uint64_t quiet = from == GG_TYPE_BF16 ? 0 : uint64_t{1} << (target.fraction_bits - 1);
    return (code & source.sign() ? target.sign() : 0) | (target.largest() + 1) | quiet | payload;
}

}  // namespace

const Format& format_of(gg_type type) {
    static constexpr Format kFormats[] = {{8, 23, true},  {5, 10, true}, {8, 7, true},
                                          {11, 52, true}, {4, 3, false}, {5, 2, true}};
    return kFormats[type];
}

double Format::decode(uint64_t code) const {
    const uint64_t magnitude = code & ~sign();
    const double unit = code & sign() ? -1 : 1;
    if (is_nan(code)) return std::copysign(double{NAN}, unit);
    if (magnitude > largest()) return unit * HUGE_VAL;
    const int above_least = std::max(static_cast<int>(magnitude >> fraction_bits) - 1, 0);
    const uint64_t steps = magnitude - (uint64_t(above_least) << fraction_bits);
    return std::ldexp(unit * static_cast<double>(steps),
                      least_exponent() + above_least - fraction_bits);
}

uint64_t Format::encode(double value, gg_overflow mode) const {
    const uint64_t sign_bit = std::signbit(value) ? sign() : 0;
    if (std::isnan(value)) return sign_bit | (sign() - 1);
    if (std::isinf(value) && has_infinity) return sign_bit | (largest() + 1);
    const uint64_t code = std::isinf(value) ? UINT64_MAX : unbounded_code(*this, value);
    return sign_bit | std::min(code, mode == GG_OVERFLOW_SATURATE ? largest() : largest() + 1);
}

bool Format::overflows(double value) const {
    if (std::isnan(value)) return false;
    return std::isinf(value) ? !has_infinity : unbounded_code(*this, value) > largest();
}

double Format::spacing(double value) const {
    return std::ldexp(1.0, exponent_in(*this, value) - fraction_bits);
}

bool Format::is_tie(double value) const {
    if (!std::isfinite(value)) return false;
    const double steps = value / spacing(value);
    return steps - std::floor(steps) == 0.5;
}

bool keeps_payload(gg_type from, gg_type to) {
    const auto is_16_bit = [](gg_type type) { return type == GG_TYPE_F16 || type == GG_TYPE_BF16; };
    return from == to || (from == GG_TYPE_F32 && is_16_bit(to)) ||
           (to == GG_TYPE_F32 && is_16_bit(from));
}

uint64_t reference_cast(uint64_t code, gg_type from, gg_type to, gg_overflow mode) {
    if (from == to) return code;
    if (format_of(from).is_nan(code) && keeps_payload(from, to)) {
        return nan_with_payload(code, from, to);
    }
    return format_of(to).encode(format_of(from).decode(code), mode);
}

}  // namespace gg::test
