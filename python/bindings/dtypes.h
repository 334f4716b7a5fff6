// Between NumPy's dtypes and gg_type.
#pragma once

#include <gg/base.h>

#include "python_api.h"

namespace gg {

struct Dtype {
    gg_type type;
    bool swapped = false;
};

gg_type type_of_ml_dtype(PyArray_Descr* descr);

// GG_TYPE_INVALID for a dtype that is none of ours.
inline gg_type type_of(PyArray_Descr* descr) {
    switch (descr->type_num) {
        case NPY_FLOAT:
            return GG_TYPE_F32;
        case NPY_HALF:
            return GG_TYPE_F16;
        case NPY_DOUBLE:
            return GG_TYPE_F64;
        default:
            return type_of_ml_dtype(descr);
    }
}

// GG_TYPE_INVALID for anything but a NumPy scalar of one of our types.
gg_type type_of_scalar(PyObject* value);

// Imports ml_dtypes if the type is one of its own, and only then: that import is slow.
Ref descr_of(Dtype dtype);

// Reads a `dtype` argument.
Dtype parse_dtype(const char* function, PyObject* value);

}  // namespace gg
