// The C functions on typed pointers.
#include "dispatch/dispatch.h"
#include "runtime/cache.h"
#include "runtime/kernel_scope.h"

namespace {

// z = kernel(x, y). A y that is an array counts towards the bytes moved, and a number doesn't.
template <class In, class Out>
void run(gg::MapKernel kernel, const In* x, const float* y, Out* z, int64_t n,
         bool y_is_array = false) {
    if (n <= 0) return;
    gg::Rows job = {reinterpret_cast<const char*>(x), reinterpret_cast<const char*>(y),
                    reinterpret_cast<char*>(z), n};
    const int64_t each = (x ? sizeof *x : 0) + (y_is_array ? sizeof *y : 0) + sizeof *z;
    job.stream = job.z != job.x && job.z != job.y && gg::should_stream(n * each);
    const gg::KernelScope scope(job.stream);
    kernel(job);
}

template <class In, class Out>
void convert(const In* src, gg_type from, Out* dst, gg_type to, int64_t n) {
    run(gg::active_kernels().cast.ieee[from][to], src, nullptr, dst, n);
}

const gg::ElementwiseKernels& kernels() { return gg::active_kernels().elementwise; }

void activate(gg::Activation activation, const float* src, float* dst, int64_t n) {
    run(kernels().activation[activation][GG_TYPE_F32], src, nullptr, dst, n);
}

}  // namespace

void gg_cpu_fp32_to_fp16(const float* src, gg_fp16_t* dst, int64_t n) {
    convert(src, GG_TYPE_F32, dst, GG_TYPE_F16, n);
}
void gg_cpu_fp16_to_fp32(const gg_fp16_t* src, float* dst, int64_t n) {
    convert(src, GG_TYPE_F16, dst, GG_TYPE_F32, n);
}
void gg_cpu_fp32_to_bf16(const float* src, gg_bf16_t* dst, int64_t n) {
    convert(src, GG_TYPE_F32, dst, GG_TYPE_BF16, n);
}
void gg_cpu_bf16_to_fp32(const gg_bf16_t* src, float* dst, int64_t n) {
    convert(src, GG_TYPE_BF16, dst, GG_TYPE_F32, n);
}

void gg_cpu_gelu_f32(const float* src, float* dst, int64_t n) { activate(gg::kGelu, src, dst, n); }
void gg_cpu_gelu_erf_f32(const float* src, float* dst, int64_t n) {
    activate(gg::kGeluErf, src, dst, n);
}
void gg_cpu_gelu_quick_f32(const float* src, float* dst, int64_t n) {
    activate(gg::kGeluQuick, src, dst, n);
}
void gg_cpu_silu_f32(const float* src, float* dst, int64_t n) { activate(gg::kSilu, src, dst, n); }
void gg_cpu_gelu_table_f32(const float* src, float* dst, int64_t n) {
    run(kernels().gelu_table, src, nullptr, dst, n);
}

void gg_cpu_vec_set_f32(float* dst, float value, int64_t n) {
    run<float>(kernels().fill[GG_TYPE_F32], nullptr, &value, dst, n);
}
void gg_cpu_vec_add_f32(const float* x, const float* y, float* z, int64_t n) {
    run(kernels().with_array[gg::kAdd][GG_TYPE_F32], x, y, z, n, true);
}
void gg_cpu_vec_add1_f32(const float* x, float* z, float value, int64_t n) {
    run(kernels().with_number[gg::kAdd][GG_TYPE_F32], x, &value, z, n);
}
void gg_cpu_vec_acc_f32(const float* x, float* y, int64_t n) { gg_cpu_vec_add_f32(y, x, y, n); }
void gg_cpu_vec_acc1_f32(float* y, float value, int64_t n) { gg_cpu_vec_add1_f32(y, y, value, n); }
void gg_cpu_vec_mul_f32(const float* x, const float* y, float* z, int64_t n) {
    run(kernels().with_array[gg::kMul][GG_TYPE_F32], x, y, z, n, true);
}
