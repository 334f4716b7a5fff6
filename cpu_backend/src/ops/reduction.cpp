// The C functions that sum along an axis.
#include <cmath>

#include "dispatch/dispatch.h"
#include "ops/converter.h"
#include "runtime/kernel_scope.h"
#include "runtime/scratch.h"

namespace {

gg::Rows dense_rows(const void* src, void* dst, gg_type type, int64_t rows, int64_t cols) {
    gg::Rows job = {static_cast<const char*>(src), nullptr, static_cast<char*>(dst), cols, rows};
    job.x_stride = job.z_stride = gg::bytes_of(type, cols);
    return job;
}

gg_status normalize(const void* src, const void* weight, const void* bias, gg_type weight_type,
                    void* dst, gg_type type, float eps, bool center, int64_t rows, int64_t cols) {
    if (!weight && !bias) weight_type = GG_TYPE_F32;
    if (!gg::is_compute_type(type) || !gg::is_compute_type(weight_type)) return GG_ERROR_TYPE;
    if (rows <= 0 || cols <= 0) return GG_OK;
    if (!src || !dst || !std::isfinite(eps) || eps < 0) return GG_ERROR_ARGUMENT;
    const gg::KernelScope scope;
    gg::active_kernels().reduction.norm[type][weight_type](
        {dense_rows(src, dst, type, rows, cols), static_cast<const char*>(weight),
         static_cast<const char*>(bias), eps, center});
    return GG_OK;
}

}  // namespace

gg_status gg_cpu_linear(const float* x, const void* weight, gg_type weight_type,
                        gg_weight_layout layout, const void* bias, gg_type bias_type, float* y,
                        int64_t m, int64_t n, int64_t k) {
    if (!gg::is_compute_type(weight_type) || (bias && !gg::is_compute_type(bias_type))) {
        return GG_ERROR_TYPE;
    }
    if (layout != GG_WEIGHT_NK && layout != GG_WEIGHT_KN) return GG_ERROR_ARGUMENT;
    if (m <= 0 || n <= 0 || k <= 0) return GG_OK;
    if (!x || !weight || !y) return GG_ERROR_ARGUMENT;

    gg::Linear job = {};
    job.x = reinterpret_cast<const char*>(x);
    job.x_stride = gg::bytes_of(GG_TYPE_F32, k);
    job.weight = static_cast<const char*>(weight);
    job.transposed = layout == GG_WEIGHT_KN;
    job.weight_stride = gg::bytes_of(weight_type, job.transposed ? n : k);
    job.bias = static_cast<const char*>(bias);
    job.bias_type = bias_type;
    job.y = reinterpret_cast<char*>(y);
    job.y_stride = gg::bytes_of(GG_TYPE_F32, n);
    job.m = m;
    job.n = n;
    job.k = k;
    const gg::ScratchMemory scratch(gg::needs_scratch(job) ? gg::kLinearScratchBytes : 0);
    if (scratch.failed()) return GG_ERROR_MEMORY;
    job.scratch = reinterpret_cast<float*>(scratch.data());
    const gg::KernelScope scope;
    gg::active_kernels().reduction.linear[weight_type](job);
    return GG_OK;
}

gg_status gg_cpu_softmax(const void* src, void* dst, gg_type type, float scale, int causal,
                         int64_t rows, int64_t cols) {
    if (!gg::is_compute_type(type)) return GG_ERROR_TYPE;
    if (rows <= 0 || cols <= 0) return GG_OK;
    if (!src || !dst || !std::isfinite(scale)) return GG_ERROR_ARGUMENT;
    const gg::KernelScope scope;
    gg::active_kernels().reduction.softmax[type](
        {dense_rows(src, dst, type, rows, cols), scale, causal ? cols - rows + 1 : cols});
    return GG_OK;
}

gg_status gg_cpu_layer_norm(const void* src, const void* weight, const void* bias,
                            gg_type weight_type, void* dst, gg_type type, float eps, int64_t rows,
                            int64_t cols) {
    return normalize(src, weight, bias, weight_type, dst, type, eps, true, rows, cols);
}

gg_status gg_cpu_rms_norm(const void* src, const void* weight, gg_type weight_type, void* dst,
                          gg_type type, float eps, int64_t rows, int64_t cols) {
    return normalize(src, weight, nullptr, weight_type, dst, type, eps, false, rows, cols);
}
