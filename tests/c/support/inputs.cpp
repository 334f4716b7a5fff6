#include "support/inputs.h"

#include <algorithm>
#include <map>

namespace gg::test {
namespace {

void push_both_signs(Array& array, uint64_t code) {
    array.push_code(code);
    array.push_code(code ^ format_of(array.type()).sign());
}

Array special_values(gg_type type) {
    const Format& format = format_of(type);
    const uint64_t least_normal = uint64_t{1} << format.fraction_bits;
    const uint64_t past_largest = format.largest() + 1;
    Array array(type);
    for (const uint64_t code : {uint64_t{0}, uint64_t{1}, least_normal / 2, least_normal - 1,
                                least_normal, format.largest(), past_largest, format.sign() - 1}) {
        push_both_signs(array, code);
    }
    if (format.has_infinity) {  // signalling and quiet NaNs
        for (const uint64_t payload : {uint64_t{1}, least_normal / 4, least_normal / 2}) {
            push_both_signs(array, past_largest + payload);
        }
    }
    // Beside the largest values of the narrow types, and beside their halves of the least.
    for (const double value :
         {1.0, 10.0, 464.0, 465.0, 61440.0, 65504.0, 65520.0, 0x1.FFp127, 0x1.FFFFFFp127, 0x1p-10,
          0x1p-17, 0x1p-25, 0x1.8p-24, 0x1p-133, 0x1.8p-133, 0x1p-149, 0x1p-150, 0x1.8p-149}) {
        push_both_signs(array, format.encode(value));
    }
    return array;
}

void push_random_codes(Array& array, int64_t count, Random& random) {
    for (int64_t i = 0; i < count; ++i) array.push_code(random.bits());
}

// The midpoint above `code`, and the values of the array's type on both sides of it.
void push_boundary(Array& array, const Format& target, uint64_t code) {
    const Format& source = format_of(array.type());
    const double value = target.decode(code);
    const uint64_t midpoint = source.encode(value + target.spacing(value) / 2);
    for (const uint64_t beside : {midpoint - 1, midpoint, midpoint + 1})
        push_both_signs(array, beside);
    // One bit anywhere below the midpoint's last breaks the tie too, for rounding to odd must
    // look at them all. Over the codes, each bit has its turn.
    const int spare_bits = source.fraction_bits - target.fraction_bits - 1;
    const uint64_t bit = uint64_t{1} << (code / 2 % spare_bits);
    array.push_code(code % 2 == 0 ? midpoint + bit : midpoint - bit);
}

Array random_blocks(gg_type type) {
    Random random(type);
    Array blocks(type, 8192 / gg_type_block_values(type));
    for (int64_t i = 0; i < blocks.bytes(); ++i) blocks.data()[i] = char(random.bits());
    std::memset(blocks.data(0), 0x00, blocks.width());
    std::memset(blocks.data(1), 0x80, blocks.width());
    std::memset(blocks.data(2), 0x7B, blocks.width());
    std::memset(blocks.data(3), 0xEF, blocks.width());
    return blocks;
}

Array make_cast_inputs(gg_type from, gg_type to) {
    if (is_block(from)) return random_blocks(from);
    Array inputs = special_values(from);
    if (inputs.width() <= 2) {
        for (uint64_t code = 0; code < 2 * format_of(from).sign(); ++code) inputs.push_code(code);
        return inputs;
    }
    Random random(1);
    push_random_codes(inputs, 4096, random);
    if (gg_type_block_bytes(to) >= inputs.width()) return inputs;

    const Format& target = format_of(to);
    const uint64_t step = target.largest() < 65536 ? 1 : 524287;  // float32 has too many
    for (uint64_t code = 0; code < target.largest(); code += step) {
        push_boundary(inputs, target, code);
    }
    push_boundary(inputs, target, target.largest());
    return inputs;
}

Array make_activation_inputs() {
    Random random(2);
    Array inputs = special_values(GG_TYPE_F32);
    for (const double value : {1e-6, 1.0004, 5.0, 20.0, 100.0}) {
        inputs.push(value);
        inputs.push(-value);
    }
    push_random_codes(inputs, 6000, random);
    // The middle, the end of the tight bound, and the tails where each result turns subnormal.
    const double ranges[][2] = {{-6, 6}, {-1.1, 1}, {-15, -5}, {-110, 30}};
    for (const auto& [low, high] : ranges) {
        inputs.append(uniform(GG_TYPE_F32, 6000, low, high, random), 0, 6000);
    }
    return inputs;
}

}  // namespace

const Array& cast_inputs(gg_type from, gg_type to) {
    static std::map<std::pair<gg_type, gg_type>, Array> made;
    const bool depends_on_target = from == GG_TYPE_F32 || from == GG_TYPE_F64;
    Array& inputs = made[{from, depends_on_target ? to : from}];
    if (inputs.size() == 0) inputs = make_cast_inputs(from, to);
    return inputs;
}

const Array& activation_inputs(gg_type type) {
    if (type != GG_TYPE_F32) return cast_inputs(type, type);
    static const Array inputs = make_activation_inputs();
    return inputs;
}

int64_t pick_index(int64_t size, Random& random) {
    return random.below(random.below(16) == 0 ? std::min(size, kSpecialValues) : size);
}

Array pick(const Array& inputs, int64_t count, Random& random) {
    Array picked(inputs.type());
    for (int64_t i = 0; i < count; ++i) picked.append(inputs, pick_index(inputs.size(), random), 1);
    return picked;
}

Array uniform(gg_type type, int64_t count, double low, double high, Random& random) {
    Array wide(GG_TYPE_F64);
    for (int64_t i = 0; i < count; ++i)
        wide.push_code(bit_cast<uint64_t>(random.between(low, high)));
    return base_cast(wide, type);
}

}  // namespace gg::test
