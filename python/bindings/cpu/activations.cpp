// gg.cpu's activations.
#include "cpu/functions.h"
#include "dispatch/dispatch.h"
#include "operand.h"
#include "runtime/kernel_scope.h"
#include "shortcut.h"
#include "walk.h"

namespace gg {
namespace {

constexpr double kNanosecondsEach = 0.2;

constexpr Signature kGeluSignature = {"gelu",
                                      {"x", "out"},
                                      1,
                                      1,
                                      1,
                                      R"(gelu($module, x, /, *, out=None)
--

GELU in its tanh form, 0.5 x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))).

Within 4 ULP for x >= -1 (8 without FMA), and 256 ULP below. A 16-bit array gets the float32 result
rounded once.

>>> round(float(gg.cpu.gelu(1.0)), 5)
0.84119
)"};

constexpr Signature kGeluErfSignature = {"gelu_erf",
                                         {"x", "out"},
                                         1,
                                         1,
                                         1,
                                         R"(gelu_erf($module, x, /, *, out=None)
--

GELU in its exact form, 0.5 x (1 + erf(x / sqrt(2))), with the accuracy of gelu.

>>> round(float(gg.cpu.gelu_erf(1.0)), 5)
0.84134
)"};

constexpr Signature kGeluQuickSignature = {"gelu_quick",
                                           {"x", "out"},
                                           1,
                                           1,
                                           1,
                                           R"(gelu_quick($module, x, /, *, out=None)
--

x sigmoid(1.702 x), with the accuracy of gelu.

>>> round(float(gg.cpu.gelu_quick(1.0)), 5)
0.8458
)"};

constexpr Signature kSiluSignature = {"silu",
                                      {"x", "out"},
                                      1,
                                      1,
                                      1,
                                      R"(silu($module, x, /, *, out=None)
--

x sigmoid(x), with the accuracy of gelu.

>>> round(float(gg.cpu.silu(1.0)), 5)
0.73106
)"};

constexpr Signature kGeluTableSignature = {"gelu_table",
                                           {"x", "out"},
                                           1,
                                           1,
                                           1,
                                           R"(gelu_table($module, x, /, *, out=None)
--

GELU of float32 values through a float16 look-up table, which is ggml's older way.

Within 4e-3 of gelu. It gives +0 for x <= -10, and x for x >= 10.

>>> float(gg.cpu.gelu_table(1.0))
0.84130859375
)"};

Ref apply(const Call& call, Operand x, MapKernel kernel) {
    Result result(call, call.optional(1), {x.type}, x.dimensions(), &x);
    result.protect(x, true);
    map_elements({&x, nullptr, result, kNanosecondsEach}, kernel);
    return result.finish();
}

template <Activation kActivation>
Ref activate(const Call& call) {
    const auto& kernels = active_kernels().elementwise.activation[kActivation];
    if (const PlainArray out(call[1]), x(call[0]); out.is_output() && x.feeds(out, out.type)) {
        return out.fill_with(kernels[x.type], x.data());
    }
    Operand x = input(call, "x", call[0], computable());
    const MapKernel kernel = kernels[x.type];
    return apply(call, std::move(x), kernel);
}

Ref gelu_table(const Call& call) {
    const MapKernel kernel = active_kernels().elementwise.gelu_table;
    // The first call builds the table. Under the GIL, no fork can catch it half built.
    static const bool built = [&] {
        const KernelScope scope;
        kernel({nullptr, nullptr, nullptr, 0, 0});
        return true;
    }();
    static_cast<void>(built);
    return apply(call, input(call, "x", call[0], only(GG_TYPE_F32)), kernel);
}

}  // namespace

void define_activations(PyObject* module) {
    define<kGeluSignature, activate<kGelu>>(module);
    define<kGeluErfSignature, activate<kGeluErf>>(module);
    define<kGeluQuickSignature, activate<kGeluQuick>>(module);
    define<kSiluSignature, activate<kSilu>>(module);
    define<kGeluTableSignature, gelu_table>(module);
}

}  // namespace gg
