// One instruction set's table of conversions.
#include "kernels/cast/convert.h"
#include "kernels/cast/dequantize.h"
#include "kernels/cast/e4m3.h"

namespace gg {
namespace {

template <class From, class To>
constexpr void add_pair(CastKernels& table, gg_type from, gg_type to) {
    if constexpr (std::is_same_v<From, To>) {
        table.ieee[from][to] = copy<From::kSize>;
    } else if constexpr (kHasF16 && std::is_same_v<From, Float8E4M3> &&
                         std::is_same_v<To, BFloat16>) {
        table.ieee[from][to] = e4m3_to_bf16;
    } else {
        table.ieee[from][to] = convert<From, To, false>;
    }
    if constexpr (can_overflow<From, To>()) {
        table.saturate[from][to] = convert<From, To, true>;
        table.first_overflow[from][to] = first_overflow<From, To>;
    } else {
        table.saturate[from][to] = table.ieee[from][to];
    }
    if constexpr (kIsComputeType<From> && kIsComputeType<To>) {
        table.count_loss[from][to] = count_loss<From, To>;
    }
}

constexpr CastKernels make_table() {
    CastKernels table = {};
    for_each_float_type([&](gg_type from, auto source) {
        for_each_float_type([&](gg_type to, auto target) {
            add_pair<decltype(source), decltype(target)>(table, from, to);
        });
        table.widen[from] = table.ieee[from][GG_TYPE_F32];
    });
    for_each_block_type(
        [&](gg_type type, auto block) { table.widen[type] = dequantize<decltype(block)>; });
    return table;
}

constexpr int count_float_formats() {
    int count = 0;
    for_each_float_type([&](gg_type, auto) { count++; });
    return count;
}
static_assert(count_float_formats() == kFloatTypes, "a float type has no format");

}  // namespace

namespace GG_ISA {
extern constexpr CastKernels kCastKernels = make_table();
}  // namespace GG_ISA
}  // namespace gg
