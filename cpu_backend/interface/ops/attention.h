// attention, and its neighbours in a transformer: gated_delta, rope and the gated activations.
#pragma once

#include "ops/caller.h"
#include "ops/gates.h"

namespace gg::ops {

// A mask that isn't boolean.
constexpr TypeSet kMasks = {kComputable.bits | 1U << GG_TYPE_F64,
                            "bool, float64, float32, float16 or bfloat16"};

constexpr TypeSet kCaches = {
    kComputable.bits | uint64_t{1} << GG_TYPE_Q8_0 | uint64_t{1} << GG_TYPE_Q4_0,
    "float32, float16, bfloat16, or a gg.Quantized in Q8_0 or Q4_0"};

// A null pointer stands for an option that was left out.
struct AttentionOptions {
    const View& mask;
    const View& sinks;
    bool causal;
    const double* scale;
    const int64_t* window;
    const double* softcap;
};

void attention(Caller& caller, const View& q, const View& k, const View& v,
               const AttentionOptions& options, Output& output);

struct DeltaInputs {
    const View &q, &k, &v, &decay, &beta;
};

// The state is updated, and overlaps nothing. A null `scale` stands for the default.
void gated_delta(Caller& caller, const DeltaInputs& in, const View& state, const double* scale,
                 Output& output);

void rope(Caller& caller, const View& x, const View& cos, const View& sin, bool interleaved,
          Output& output);

void gated(Caller& caller, Gate kind, const View& gate, const View& up, Output& output);

}  // namespace gg::ops
