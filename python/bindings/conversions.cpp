#include "conversions.h"

#include "operand.h"
#include "shortcut.h"
#include "walk.h"

namespace gg {
namespace {

constexpr Signature kToFp16 = {"fp32_to_fp16",
                               {"x", "out"},
                               1,
                               1,
                               1,
                               R"(fp32_to_fp16($module, x, /, *, out=None)
--

Round float32 values to float16, to nearest with ties to even.

Values past the largest become infinite. `out` may also be uint16, for the raw bits.

>>> gg.cpu.fp32_to_fp16([0.1, 70000]).tolist()
[0.0999755859375, inf]
)"};

constexpr Signature kFromFp16 = {"fp16_to_fp32",
                                 {"x", "out"},
                                 1,
                                 1,
                                 1,
                                 R"(fp16_to_fp32($module, x, /, *, out=None)
--

Widen float16 values, or their raw bits as uint16, to float32. The result is exact.

>>> gg.cpu.fp16_to_fp32(np.array([0x3C00, 0xC100], np.uint16)).tolist()
[1.0, -2.5]
)"};

constexpr Signature kToBf16 = {"fp32_to_bf16",
                               {"x", "out"},
                               1,
                               1,
                               1,
                               R"(fp32_to_bf16($module, x, /, *, out=None)
--

Round float32 values to bfloat16, to nearest with ties to even.

Subnormals are kept. `out` may also be uint16, for the raw bits.

>>> gg.cpu.fp32_to_bf16([0.1, 257]).tolist()
[0.10009765625, 256.0]
)"};

constexpr Signature kFromBf16 = {"bf16_to_fp32",
                                 {"x", "out"},
                                 1,
                                 1,
                                 1,
                                 R"(bf16_to_fp32($module, x, /, *, out=None)
--

Widen bfloat16 values, or their raw bits as uint16, to float32. The result is exact.

>>> gg.cpu.bf16_to_fp32(np.array([0x3F80, 0xC020], np.uint16)).tolist()
[1.0, -2.5]
)"};

template <gg_type kFrom, gg_type kTo>
Ref convert(const Call& call) {
    const MapKernel kernel = conversion_kernel(kFrom, kTo);
    if (const PlainArray out(call[1]), x(call[0]);
        out.is_output() && out.type == kTo && x.feeds(out, kFrom)) {
        return out.fill_with(kernel, x.data());
    }
    Operand x = input(call, "x", call[0], only(kFrom, true));
    Result result(call, call.optional(1), {kTo}, x.dimensions(), &x, true);
    result.protect(x, true);
    map_elements({&x, nullptr, result}, kernel);
    return result.finish();
}

}  // namespace

void define_conversions(PyObject* module) {
    define<kToFp16, convert<GG_TYPE_F32, GG_TYPE_F16>>(module);
    define<kFromFp16, convert<GG_TYPE_F16, GG_TYPE_F32>>(module);
    define<kToBf16, convert<GG_TYPE_F32, GG_TYPE_BF16>>(module);
    define<kFromBf16, convert<GG_TYPE_BF16, GG_TYPE_F32>>(module);
}

}  // namespace gg
