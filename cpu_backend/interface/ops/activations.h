// The list of activations, from which their kernels, C functions and Python functions are made.
#pragma once

#include <cstdint>

// X(its name in math/activations.h, its enumerator, its docstring)
#define GG_ACTIVATIONS(X)                                                                      \
    X(gelu, kGelu,                                                                             \
      "GELU in its tanh form, 0.5 x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))).\n\n"          \
      "Within 4 ULP for x >= -1 (8 without FMA), and 256 ULP below. A 16-bit array gets the\n" \
      "float32 result rounded once.\n\n"                                                       \
      ">>> round(float(gg.cpu.gelu(1.0)), 5)\n0.84119\n")                                      \
    X(gelu_erf, kGeluErf,                                                                      \
      "GELU in its exact form, 0.5 x (1 + erf(x / sqrt(2))), with the accuracy of gelu.\n\n"   \
      ">>> round(float(gg.cpu.gelu_erf(1.0)), 5)\n0.84134\n")                                  \
    X(gelu_quick, kGeluQuick,                                                                  \
      "x sigmoid(1.702 x), with the accuracy of gelu.\n\n"                                     \
      ">>> round(float(gg.cpu.gelu_quick(1.0)), 5)\n0.8458\n")                                 \
    X(silu, kSilu,                                                                             \
      "x sigmoid(x), with the accuracy of gelu.\n\n"                                           \
      ">>> round(float(gg.cpu.silu(1.0)), 5)\n0.73106\n")

namespace gg {

#define GG_ENUMERATOR(name, enumerator, doc) enumerator,
// The table is for float32 alone, and so is ReLU, which only follows a product.
enum Activation : uint8_t { GG_ACTIVATIONS(GG_ENUMERATOR) kGeluTable, kRelu, kActivations };
#undef GG_ENUMERATOR

}  // namespace gg
