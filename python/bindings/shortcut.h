// The short way for the commonest small call: plain arrays of one shape, and a plain `out`.
// Whatever it declines takes the general way, which also reports every error.
#pragma once

#include "dtypes.h"
#include "kernels/table.h"
#include "runtime/kernel_scope.h"

namespace gg {

// A small ndarray, dense and in this machine's byte order. For anything else, `type` is invalid.
struct PlainArray {
    static constexpr int64_t kMostElements = 16384;

    PyArrayObject* array = nullptr;
    gg_type type = GG_TYPE_INVALID;
    int64_t count = 1;

    explicit PlainArray(PyObject* value) {
        if (value == nullptr || !PyArray_CheckExact(value)) return;
        array = reinterpret_cast<PyArrayObject*>(value);
        for (int i = 0; i < PyArray_NDIM(array); i++) count *= PyArray_DIM(array, i);
        if (count <= kMostElements && PyArray_IS_C_CONTIGUOUS(array) &&
            PyArray_ISNOTSWAPPED(array)) {
            type = type_of(PyArray_DESCR(array));
        }
    }

    bool is_output() const { return type < kComputeTypes && PyArray_ISWRITEABLE(array); }
    char* data() const { return PyArray_BYTES(array); }
    char* end() const { return data() + count * (type == GG_TYPE_F32 ? 4 : 2); }

    // Whether this is an input of the wanted type that a kernel can map to `out` as it lies.
    bool feeds(const PlainArray& out, gg_type wanted) const {
        if (type != wanted || PyArray_NDIM(array) != PyArray_NDIM(out.array)) return false;
        for (int i = 0; i < PyArray_NDIM(array); i++) {
            if (PyArray_DIM(array, i) != PyArray_DIM(out.array, i)) return false;
        }
        return data() == out.data() ? type == out.type : end() <= out.data() || out.end() <= data();
    }

    Ref fill_with(MapKernel kernel, const char* x, const char* y = nullptr) const {
        const KernelScope scope;
        kernel({x, y, data(), count});
        return Ref::share(reinterpret_cast<PyObject*>(array));
    }

    // For float32, with a Python float as y.
    Ref fill_with(MapKernel kernel, const char* x, PyObject* y) const {
        const KernelScope scope;
        const volatile double wide = PyFloat_AS_DOUBLE(y);  // is read, and so rounded, in the scope
        const auto number = static_cast<float>(wide);
        kernel({x, reinterpret_cast<const char*>(&number), data(), count});
        return Ref::share(reinterpret_cast<PyObject*>(array));
    }
};

}  // namespace gg
