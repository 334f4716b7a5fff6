// linear, and what fuses with it.
#pragma once

#include "ops/activations.h"
#include "ops/packed.h"

namespace gg::ops {

inline constexpr View kLeftOut;

// x times an (n, k) weight, plus a bias. The weight is packed, or else stored in any layout.
struct Affine {
    const View* stored = &kLeftOut;
    const gg_packed* packed = nullptr;
    const View* bias = &kLeftOut;

    bool present() const { return packed != nullptr || stored->present(); }
    OwnedShape shape() const {
        return packed ? OwnedShape(packed->dimensions()) : stored->value_shape();
    }
};

// residual + activation(weight) * up, rounded to `type`, with the bits that a call for each step
// would give. What is left out plays no part.
struct Product {
    Affine weight;
    Output* output;
    gg_type type = GG_TYPE_F32;
    Activation activation = kActivations;
    Affine up = {};
    const View* residual = &kLeftOut;
};

constexpr int kMostProducts = 8;

// At most that many products of one x, in one fork and join. Several weights must all be packed.
void linear(Caller& caller, const View& x, const Product* products, int count);

// Each row of x times the matrix that its id chooses from an (experts, n, k) weight, plus that
// expert's row of the bias.
void expert_linear(Caller& caller, const View& x, const Affine& weight, const View& ids,
                   Output& output);

}  // namespace gg::ops
