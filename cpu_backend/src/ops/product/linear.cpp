// Checks a list of products, and hands it to the driver for its kind of weight.
#include <vector>

#include "ops/checks.h"
#include "ops/product/epilogue.h"

namespace gg::ops {
namespace {

// Gives the weight's n.
int64_t check(const char* name, const View& x, const Affine& affine, bool is_alone) {
    require_type(name, *affine.stored, kWeights);
    if (affine.packed == nullptr && !is_alone) {
        refuse(GG_ERROR_TYPE, name,
               " isn't packed, as weights must be to share x. See gg.cpu.pack");
    }
    const OwnedShape values = affine.shape();
    const Shape shape = values;
    if (shape.ndim != 2) {
        refuse(GG_ERROR_ARGUMENT, name, " has shape ", shape, ", but it must be 2-D: (n, k)",
               shape.ndim == 3 ? ". For a stack of experts, call expert_linear" : "");
    }
    if (shape.dims[1] != x.width()) {
        refuse(GG_ERROR_ARGUMENT, "x has shape ", x.dimensions(), " and ", name, " has shape ",
               shape, "; expected (..., k) and (n, k)",
               shape.dims[0] == x.width() ? ". For a weight stored as (k, n), pass weight.T" : "");
    }
    require_vector("bias", *affine.bias, shape.dims[0], "weight's rows");
    return shape.dims[0];
}

[[gnu::noinline]] const View& make_result(const View& x, const Product& product, bool is_alone) {
    const bool gated = product.up.present();
    const int64_t n = check("weight", x, product.weight, is_alone && !gated);
    if (gated && check("up", x, product.up, false) != n) {
        refuse(GG_ERROR_ARGUMENT, "up has shape ", product.up.packed->dimensions(),
               ", but weight has ", n, " rows");
    }
    if (!is_compute_type(product.type)) {
        refuse(GG_ERROR_TYPE, "dtype is ", product.type, "; expected ", kComputable.description);
    }
    OwnedShape shape(x.dimensions().without_last());
    shape.append(n);
    require_type("residual", *product.residual, kComputable);
    if (product.residual->present() && product.residual->dimensions() != shape) {
        refuse(GG_ERROR_ARGUMENT, "residual has shape ", product.residual->dimensions(),
               ", but the result has shape ", Shape(shape));
    }
    return product.output->make(product.type, shape);
}

}  // namespace

void linear(Caller& caller, const View& x, const Product* products, int count) {
    require_type("x", x, kComputable);
    require_rows("x", x);
    if (count == 1) {
        const View& y = make_result(x, *products, true);
        if (y.count == 0) return;
        const Epilogue result(caller, *products, y);
        const RowArray rows(x, x.ndim - 1);
        return products->weight.packed ? multiply_packed(caller, rows, &result, 1)
                                       : multiply_stored(caller, rows, result);
    }
    std::vector<Epilogue> results;
    results.reserve(count);
    for (const Product* product = products; product < products + count; product++) {
        const View& y = make_result(x, *product, false);
        if (y.count > 0) results.emplace_back(caller, *product, y);
    }
    if (results.empty()) return;
    multiply_packed(caller, RowArray(x, x.ndim - 1), results.data(),
                    static_cast<int>(results.size()));
}

}  // namespace gg::ops
