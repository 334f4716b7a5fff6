// Every operator, as a table. It is how gg's Python module reaches them, since the library exports
// no C++ symbol.
#pragma once

#include <gg/cpu.h>

#include "ops/attention.h"
#include "ops/cast.h"
#include "ops/elementwise.h"
#include "ops/layers.h"
#include "ops/machine.h"
#include "ops/packed.h"
#include "ops/product.h"
#include "ops/quantize.h"
#include "ops/reduce.h"
#include "ops/search.h"

// clang-format off
#define GG_OPERATORS(X) \
    X(cast) X(cast_run) X(cast_counting) X(get_rows) \
    X(quantize) X(factor_moments) X(quantize_factored) X(solve_factored) \
    X(activate) X(activate_run) \
    X(combine) X(combine_as) X(combine_run) X(combine_number_run) X(fill) X(fill_run) \
    X(linear) X(expert_linear) \
    X(pack) X(unpack) X(get_packed_rows) \
    X(softmax) X(normalize) \
    X(attention) X(gated_delta) X(rope) X(gated) \
    X(reduce) X(top_k) X(search) \
    X(describe_machine) X(check_feature_setting) X(release_scratch)
// clang-format on

namespace gg {

// An operator refuses by throwing. Its entry in the table returns a status instead, and leaves the
// message with the caller.
template <class... Parameters>
using Entry = gg_status (*)(Caller&, Parameters...);

template <class... Parameters>
Entry<Parameters...> entry_for(void (*)(Caller&, Parameters...));

struct Operators {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define GG_MEMBER(name) decltype(entry_for(ops::name)) name;
    GG_OPERATORS(GG_MEMBER)
#undef GG_MEMBER
};

}  // namespace gg

// Not part of the interface.
extern "C" GG_CPU_API const gg::Operators* gg_cpu_internal_operators(void);
