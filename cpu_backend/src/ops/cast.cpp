// The C functions that take any storage type.
#include "dispatch/dispatch.h"
#include "ops/converter.h"
#include "runtime/cache.h"
#include "runtime/kernel_scope.h"

namespace {

bool takes(gg_type from, gg_type to) {
    return gg_type_block_values(from) > 0 && gg::is_float_type(to);
}

}  // namespace

gg_status gg_cpu_cast(const void* src, gg_type from, void* dst, gg_type to, gg_overflow mode,
                      int64_t n) {
    if (!takes(from, to)) return GG_ERROR_TYPE;
    if (static_cast<unsigned>(mode) > GG_OVERFLOW_RAISE) return GG_ERROR_ARGUMENT;
    if (n <= 0) return GG_OK;
    if (!src || !dst || n % gg_type_block_values(from) != 0) return GG_ERROR_ARGUMENT;

    gg::Rows job = {static_cast<const char*>(src), nullptr, static_cast<char*>(dst), n};
    job.stream = src != dst && gg::should_stream(gg::bytes_of(from, n) + gg::bytes_of(to, n));
    const gg::Converter convert(gg::active_kernels().cast, from, to, mode == GG_OVERFLOW_SATURATE);
    const gg::KernelScope scope(job.stream);
    if (mode == GG_OVERFLOW_RAISE && convert.first_overflow(job.x, n) < n) return GG_ERROR_OVERFLOW;
    convert(job);
    return GG_OK;
}

gg_status gg_cpu_get_rows(const void* table, gg_type from, int64_t rows, int64_t cols,
                          int64_t row_bytes, const int64_t* ids, void* dst, gg_type to,
                          int64_t n_ids) {
    if (!takes(from, to)) return GG_ERROR_TYPE;
    if (n_ids <= 0 || cols <= 0) return GG_OK;
    if (!table || !ids || !dst || cols % gg_type_block_values(from) != 0) return GG_ERROR_ARGUMENT;
    if (std::any_of(ids, ids + n_ids, [&](int64_t id) { return id < 0 || id >= rows; })) {
        return GG_ERROR_INDEX;
    }

    gg::Rows job = {static_cast<const char*>(table), nullptr, static_cast<char*>(dst), cols, n_ids};
    job.x_stride = row_bytes;
    job.z_stride = gg::bytes_of(to, cols);
    job.stream = gg::should_stream(n_ids * (gg::bytes_of(from, cols) + job.z_stride));
    const gg::KernelScope scope(job.stream);
    gg::Converter(gg::active_kernels().cast, from, to).gather(job, ids);
    return GG_OK;
}
