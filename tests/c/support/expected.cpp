#include "support/expected.h"

#include <cinttypes>

#include "support/report.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace gg::test {
namespace {

bool probe_fp16_ties() {
#ifdef __x86_64__
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    __get_cpuid(1, &eax, &ebx, &ecx, &edx);
    if (!(ecx & bit_F16C) || !(ecx & bit_OSXSAVE)) return false;
    float word = bit_cast<float>(0x43CD1000U);  // halfway from fp16 5E68 to 5E69
    asm volatile("vcvtps2ph $0, %0, %0" : "+x"(word));
    return (bit_cast<uint32_t>(word) & 0xFFFF) == 0x5E69;
#else
    return false;
#endif
}

}  // namespace

bool misrounds_fp16_ties() {
    static const bool misrounds = probe_fp16_ties();
    return misrounds;
}

Expected Expected::rounded(const Array& exact, gg_type type, NanBits nan_bits, gg_overflow mode) {
    Expected expected(base_cast(exact, type, mode), nan_bits);
    if (type == GG_TYPE_F16 && misrounds_fp16_ties()) {
        expected.unrounded_ = is_block(exact.type()) ? base_cast(exact, GG_TYPE_F32) : exact;
    }
    return expected;
}

void Expected::append(const Expected& other, int64_t first, int64_t count) {
    values_.append(other.values_, first, count);
    if (other.unrounded_.size() > 0) unrounded_.append(other.unrounded_, first, count);
}

Expected Expected::empty_copy() const {
    Expected copy(Array(values_.type()), nan_bits_);
    copy.unrounded_ = Array(unrounded_.type());
    return copy;
}

bool Expected::tolerates(uint64_t got, int64_t index) const {
    const uint64_t wanted = values_.code(index);
    if (got == wanted) return true;
    const Format& format = format_of(values_.type());
    if (unrounded_.size() > 0 && got == wanted + 1) {
        const double exact = unrounded_.value(index);
        if (format.decode(got) - exact == exact - format.decode(wanted)) return true;
    }
    return nan_bits_ == NanBits::kAny && format.is_nan(got) && format.is_nan(wanted);
}

int64_t Expected::mismatch(const char* got, int64_t first, int64_t count) const {
    const int64_t width = values_.width();
    if (count == 0 || std::memcmp(got, values_.data(first), count * width) == 0) return -1;
    for (int64_t i = 0; i < count; ++i) {
        if (!tolerates(Array::load_code(got + i * width, width), first + i)) return i;
    }
    return -1;
}

std::string Expected::describe(const char* got, int64_t first, int64_t index) const {
    const int64_t width = values_.width();
    return text("element %" PRId64 " is %" PRIX64 ", not %" PRIX64, index,
                Array::load_code(got + index * width, width), values_.code(first + index));
}

uint64_t hash(const Array& array, uint64_t seed) {
    const Format& format = format_of(array.type());
    for (int64_t i = 0; i < array.size(); ++i) {
        const uint64_t code = array.code(i);
        seed = (seed ^ (format.is_nan(code) ? UINT64_MAX : code)) * 0x100000001B3;
        seed ^= seed >> 29;
    }
    return seed;
}

}  // namespace gg::test
