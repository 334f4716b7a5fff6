// gg.base
#include <pybind11/pybind11.h>

#include "base/dlpack.h"
#include "conversions.h"
#include "operand.h"
#include "row_pieces.h"

namespace py = pybind11;

namespace gg {
namespace {

template <gg_type kFrom, gg_type kTo, class In, class Out>
void convert_rows(void (*convert_row)(const In*, Out*, int64_t), const Rows& job) {
    for (int64_t row = 0; row < job.rows; row++) {
        const char* x = job.x + row * job.x_stride;
        char* z = job.z + row * job.z_stride;
        if (reinterpret_cast<uintptr_t>(x) % sizeof(In) == 0 &&
            reinterpret_cast<uintptr_t>(z) % sizeof(Out) == 0) {
            convert_row(reinterpret_cast<const In*>(x), reinterpret_cast<Out*>(z), job.n);
        } else {
            gg_cast(x, kFrom, z, kTo, GG_OVERFLOW_IEEE, job.n);
        }
    }
}

template <gg_type kFrom, gg_type kTo, auto kConvertRow>
void kernel(const Rows& job) {
    convert_rows<kFrom, kTo>(kConvertRow, job);
}

constexpr Signature kDequantize = {"dequantize",
                                   {"q", "out"},
                                   1,
                                   1,
                                   1,
                                   R"(dequantize($module, q, /, *, out=None)
--

Return the float32 values of a gg.Quantized. They are the ones that ggml computes.

>>> block = np.array([0x00, 0x38, *range(32)], np.uint8)  # a scale of 0.5, and 32 integers
>>> gg.base.dequantize(gg.Quantized(block, "Q8_0"))[:4].tolist()
[0.0, 0.5, 1.0, 1.5]
)"};

Ref dequantize(const Call& call) {
    Operand q = input(call, "q", call[0], {kBlockTypeBits, GG_TYPE_F32, "a gg.Quantized"});
    Result result(call, call.optional(1), {GG_TYPE_F32}, q.value_shape(), nullptr);
    result.protect(q, false);
    convert_blocks(q, q.type, result, [&](const Rows& piece) {
        gg_cast(piece.x, q.type, piece.z, GG_TYPE_F32, GG_OVERFLOW_IEEE, piece.n);
    });
    return result.finish();
}

py::dict describe_types() {
    py::dict types;
    for (int id = 0; id < GG_TYPE_Q4_0 + kBlockTypes; id++) {
        const auto type = static_cast<gg_type>(id);
        if (const char* name = gg_type_name(type)) {
            types[name] = py::make_tuple(id, gg_type_block_values(type), gg_type_block_bytes(type));
        }
    }
    return types;
}

}  // namespace

MapKernel conversion_kernel(gg_type from, gg_type to) {
    if (to == GG_TYPE_F16) return kernel<GG_TYPE_F32, GG_TYPE_F16, gg_fp32_to_fp16_row>;
    if (to == GG_TYPE_BF16) return kernel<GG_TYPE_F32, GG_TYPE_BF16, gg_fp32_to_bf16_row>;
    if (from == GG_TYPE_F16) return kernel<GG_TYPE_F16, GG_TYPE_F32, gg_fp16_to_fp32_row>;
    return kernel<GG_TYPE_BF16, GG_TYPE_F32, gg_bf16_to_fp32_row>;
}

}  // namespace gg

PYBIND11_MODULE(base, module) {
    module.doc() = "The plain C reference: it defines every result, and uses no SIMD or threads.";
    try {
        gg::import_numpy();
        gg::define_conversions(module.ptr());
        gg::define<gg::kDequantize, gg::dequantize>(module.ptr());
        gg::define_dlpack(module.ptr());
    } catch (const gg::PythonError&) {
        throw py::error_already_set();
    }
    module.attr("_TYPES") = gg::describe_types();
}
