#include "support/array.h"

#include "support/report.h"

namespace gg::test {
namespace {

template <class Word>
uint64_t load_word(const char* element) {
    Word word;
    std::memcpy(&word, element, sizeof word);
    return word;
}

template <class Word>
void store_word(char* element, uint64_t code) {
    const auto word = static_cast<Word>(code);
    std::memcpy(element, &word, sizeof word);
}

}  // namespace

uint64_t Array::load_code(const char* element, int64_t width) {
    if (width == 1) return load_word<uint8_t>(element);
    if (width == 2) return load_word<uint16_t>(element);
    return width == 4 ? load_word<uint32_t>(element) : load_word<uint64_t>(element);
}

void Array::push_code(uint64_t code) {
    char element[8];
    if (width_ == 1) store_word<uint8_t>(element, code);
    if (width_ == 2) store_word<uint16_t>(element, code);
    if (width_ == 4) store_word<uint32_t>(element, code);
    if (width_ == 8) store_word<uint64_t>(element, code);
    for (int64_t i = 0; i < width_; ++i) bytes_.push_back(element[i]);
}

void Array::append(const Array& other, int64_t first, int64_t count) {
    bytes_.insert(bytes_.end(), other.data(first), other.data(first + count));
}

Array base_cast(const Array& src, gg_type to, gg_overflow mode) {
    Array dst(to, src.values());
    GG_EXPECT(gg_cast(src.data(), src.type(), dst.data(), to, mode, src.values()) == GG_OK);
    return dst;
}

}  // namespace gg::test
