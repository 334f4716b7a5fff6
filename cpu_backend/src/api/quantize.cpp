#include "ops/quantize.h"

#include "api/call.h"

using namespace gg;

namespace {

gg_status quantize(const LocalView& x, const View& importance, gg_type format, Given output,
                   int64_t* refused) {
    int64_t position = -1;
    const gg_status status = call<ops::quantize>(x, format, importance, true, position, output);
    if (refused != nullptr) *refused = position;
    return status;
}

}  // namespace

gg_status gg_cpu_quantize(const void* src, gg_type from, int64_t rows, int64_t cols,
                          int64_t row_bytes, const float* importance, void* dst, gg_type format,
                          int64_t* refused) {
    if (rows <= 0 || cols <= 0) rows = cols = 0;
    const LocalView x(src, from, {rows, cols}, {row_bytes});
    const LocalView weights(importance, GG_TYPE_F32, {cols});
    const LocalView z(dst, format, {rows, cols});
    return quantize(x, if_given(weights), format, Given(z, {&x}), refused);
}

gg_status gg_cpu_quantize_moments(const void* src, gg_type from, int64_t rows, int64_t cols,
                                  int64_t row_bytes, const float* moments, void* dst,
                                  gg_type format, int64_t* refused) {
    if (rows <= 0 || cols <= 0) rows = cols = 0;
    const LocalView x(src, from, {rows, cols}, {row_bytes});
    const LocalView matrix(moments, GG_TYPE_F32, {cols, cols});
    const LocalView z(dst, format, {rows, cols});
    return quantize(x, matrix, format, Given(z, {&x, &matrix}), refused);
}
