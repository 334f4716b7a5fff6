#include "cpu/dense_vector.h"

#include "conversions.h"
#include "walk.h"

namespace gg {

Operand vector_argument(const Call& call, const char* name, PyObject* value, int64_t length,
                        const char* length_source) {
    if (value == nullptr) return {};
    Operand vector = input(call, name, value, computable());
    if (vector.ndim != 1 || vector.count != length) {
        fail(PyExc_ValueError, "%s: %s has shape %R; expected (%lld,), to match %s", call.function,
             name, vector.dimensions().tuple().get(), static_cast<long long>(length),
             length_source);
    }
    return vector;
}

void prepare_vector(Operand& vector, gg_type type, const Result& result) {
    if (vector.data == nullptr) return;
    result.protect(vector, false);
    if (vector.dense && vector.type == type) return;
    const int storage = type == GG_TYPE_F32 ? NPY_FLOAT : NPY_UINT16;
    Operand copy(Ref(PyArray_SimpleNew(1, vector.shape, storage)));
    const MapKernel convert = conversion_kernel(vector.type, type);
    map_elements({&vector, nullptr, copy}, convert);
    vector = std::move(copy);
    vector.type = type;
}

}  // namespace gg
