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
void push_word(std::vector<char>& bytes, uint64_t code) {
    const auto word = static_cast<Word>(code);
    const auto* first = reinterpret_cast<const char*>(&word);
    bytes.insert(bytes.end(), first, first + sizeof word);
}

}  // namespace

uint64_t Array::load_code(const char* element, int64_t width) {
    if (width == 1) return load_word<uint8_t>(element);
    if (width == 2) return load_word<uint16_t>(element);
    return width == 4 ? load_word<uint32_t>(element) : load_word<uint64_t>(element);
}

void Array::push_code(uint64_t code) {
    if (width_ == 1) push_word<uint8_t>(bytes_, code);
    if (width_ == 2) push_word<uint16_t>(bytes_, code);
    if (width_ == 4) push_word<uint32_t>(bytes_, code);
    if (width_ == 8) push_word<uint64_t>(bytes_, code);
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
