// Where an array's elements lie, in a form that is safe to use without the GIL.
#pragma once

#include <cstdint>
#include <cstring>

#include "python_api.h"

namespace gg {

constexpr int kMaxDims = NPY_MAXDIMS;

struct View {
    char* data = nullptr;
    int ndim = 0;
    const npy_intp* shape = nullptr;
    const npy_intp* strides = nullptr;
    int64_t count = 1;
    int64_t item_size = 0;
    bool swapped = false;  // not in this machine's byte order
    bool dense = true;     // C-contiguous and not swapped
};

// A matrix of elements, with strides in bytes.
struct Patch {
    char* data;
    int64_t row_stride;
    int64_t column_stride;
};

void copy_patch(Patch from, Patch to, int64_t rows, int64_t columns, int64_t item_size, bool swap);

// A reference to a callable, which must outlive it.
template <class... Parameters>
class Callback {
public:
    template <class Function>
    Callback(const Function& function)  // NOLINT(google-explicit-constructor)
        : function_(&function), call_([](const void* stored, Parameters... values) {
              (*static_cast<const Function*>(stored))(values...);
          }) {}

    void operator()(Parameters... values) const { call_(function_, values...); }

private:
    const void* function_;
    void (*call_)(const void*, Parameters...);
};

}  // namespace gg
