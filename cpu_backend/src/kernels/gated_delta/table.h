// The gated delta rule, on one head. The columns of a state never meet, and each sums its rows in
// order, so no cut of the columns or of the tokens changes a bit.
#pragma once

#include "kernels/table.h"

namespace gg {

// This many columns of a state stay in the first cache from one token to the next.
constexpr int64_t kStripColumns = 32;

// At least one token, on whole strips. All is float32, and dense but for the state's rows.
struct GatedDelta {
    const float *q, *k;  // (tokens, key_size)
    float* decay;        // (tokens), padded to a cache line. It is overwritten
    const float* beta;   // (tokens)
    float* values;       // (tokens, columns): v, and then the results
    char* state;         // (key_size, columns)
    int64_t state_stride;
    int64_t tokens, key_size, columns;
    float scale;
    char* scratch;           // a strip or a row of the state, whichever is larger, aligned to 64
    const char* next_state;  // as many adjacent bytes as this state has, to fetch meanwhile
};

struct GatedDeltaKernels {
    void (*run)(const GatedDelta&);
};

}  // namespace gg
