#include "ops/product/epilogue.h"

#include "kernels/arithmetic/table.h"
#include "kernels/elementwise/table.h"
#include "kernels/pairwise/table.h"

namespace gg::ops {

Epilogue::Epilogue(Caller& caller, const Product& product, const View& y)
    : product_(product),
      y_(y, y.ndim - 1),
      bias_(caller, *product.weight.bias, product.weight.bias->type),
      up_bias_(caller, *product.up.bias, product.up.bias->type),
      steps_(int{product.activation != kActivations} + int{product.up.present()} +
             int{product.residual->present()} + int{y.type != GG_TYPE_F32}),
      buffered_(steps_ > 0 || !y_.is_matrix()) {
    if (product.residual->present()) {
        residual_ = std::make_unique<RowArray>(*product.residual, y.ndim - 1);
    }
}

// Each step is the kernel that a call of its own would run. The last writes y, if it can.
void Epilogue::finish(Range rows, Range columns, char* sums, char* other) const {
    const Kernels& kernels = active_kernels();
    const int64_t stride = bytes_of(GG_TYPE_F32, columns.count);
    int left = steps_;
    const auto step = [&](MapKernel kernel, const char* operand, int64_t operand_stride, char* to) {
        if (--left == 0 && y_.is_matrix()) {
            kernel({sums, operand, at(y_, rows, columns), columns.count, rows.count, stride,
                    operand_stride, y_.stride()});
        } else if (operand_stride == stride) {
            kernel({sums, operand, to, rows.count * columns.count});
        } else {
            kernel({sums, operand, to, columns.count, rows.count, stride, operand_stride, stride});
        }
        sums = to;
    };
    const Activation activation = product_.activation;
    if (product_.up.present() && (activation == kSilu || activation == kGelu)) {
        left--;
        step(kernels.pairwise.gated[activation == kSilu ? kSwiglu : kGeglu][GG_TYPE_F32], other,
             stride, sums);
    } else {
        if (activation != kActivations) {
            step(kernels.elementwise.activation[activation][GG_TYPE_F32], nullptr, stride, sums);
        }
        if (product_.up.present()) {
            step(kernels.arithmetic.with_array[kMul][GG_TYPE_F32], other, stride, sums);
        }
    }
    if (residual_) {
        const bool in_place = residual_->view().type == GG_TYPE_F32 && residual_->is_matrix();
        if (!in_place) read_as_float32(*residual_, rows, columns, other, stride);
        step(kernels.arithmetic.with_array[kAdd][GG_TYPE_F32],
             in_place ? at(*residual_, rows, columns) : other,
             in_place ? residual_->stride() : stride, sums);
    }
    if (const gg_type type = y_.view().type; type != GG_TYPE_F32) {
        step(kernels.cast.ieee[GG_TYPE_F32][type], nullptr, stride, other);
    }
    if (!y_.is_matrix()) y_.write(rows, columns, sums);
}

}  // namespace gg::ops
