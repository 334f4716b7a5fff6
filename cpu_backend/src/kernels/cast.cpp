// One instruction set's table of conversions.
#include "kernels/convert.h"
#include "kernels/dequantize.h"

namespace gg {
namespace {

template <class From, class To>
constexpr void add_pair(CastKernels& table, int from, int to) {
    if constexpr (std::is_same_v<From, To>) {
        table.ieee[from][to] = copy<From::kSize>;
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

template <class From, class... To>
constexpr void add_source(CastKernels& table, int from) {
    int to = 0;
    (add_pair<From, To>(table, from, to++), ...);
}

// The formats come in the order of gg_type.
template <class... Formats>
constexpr CastKernels with_every_pair(CastKernels table) {
    int from = 0;
    (add_source<Formats, Formats...>(table, from++), ...);
    return table;
}

template <class... Blocks>
constexpr CastKernels with_blocks() {
    return {{}, {}, {}, {}, {dequantize<Blocks>...}};
}

}  // namespace

namespace GG_ISA {
extern constexpr CastKernels kCastKernels =
    with_every_pair<Float32, Float16, BFloat16, Float64<>, Float8E4M3, Float8E5M2>(
        with_blocks<SmallBlock<4, false>, SmallBlock<4, true>, SmallBlock<5, false>,
                    SmallBlock<5, true>, Q8Block, Q2KBlock, Q3KBlock, ScaledKBlock<4>,
                    ScaledKBlock<5>, Q6KBlock>());
}  // namespace GG_ISA
}  // namespace gg
