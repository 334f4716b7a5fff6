// DLPack's tensors, and arrays over their memory.
#pragma once

#include <type_traits>

#include "operand.h"

namespace gg::dlpack {

// The binary layout of DLPack 1.x.
struct Tensor {
    void* data;
    int32_t device_type;
    int32_t device_id;
    int32_t ndim;
    uint8_t type_code;
    uint8_t type_bits;
    uint16_t type_lanes;
    int64_t* shape;
    int64_t* strides;  // in elements, or null for C order
    uint64_t byte_offset;
};

struct Legacy {
    static constexpr const char* kName = "dltensor";
    static constexpr const char* kUsedName = "used_dltensor";
    Tensor tensor;
    void* context;
    void (*deleter)(Legacy*);
};

struct Versioned {
    static constexpr const char* kName = "dltensor_versioned";
    static constexpr const char* kUsedName = "used_dltensor_versioned";
    uint32_t major;
    uint32_t minor;
    void* context;
    void (*deleter)(Versioned*);
    uint64_t flags;
    Tensor tensor;
};

constexpr uint64_t kReadOnly = 1;
constexpr uint64_t kCopied = 2;
constexpr int32_t kCpu = 1;

template <class Managed>
constexpr bool kIsVersioned = std::is_same_v<Managed, Versioned>;

// The destructor of a capsule that owns a tensor, unless a consumer has renamed it.
template <class Managed>
void delete_if_unused(PyObject* capsule) {
    if (!PyCapsule_IsValid(capsule, Managed::kName)) return;
    auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kName));
    PyObject* type = nullptr;
    PyObject* value = nullptr;
    PyObject* traceback = nullptr;
    PyErr_Fetch(&type, &value, &traceback);  // the deleter may run Python code
    if (managed->deleter != nullptr) managed->deleter(managed);
    PyErr_Restore(type, value, traceback);
}

// It doesn't keep the memory alive.
Ref view_of(const Tensor& tensor, int type_number, bool writeable);

// A plain torch tensor on the CPU, without a call into Python. For anything else, and for all that
// must be refused, the operand isn't present, and gg._intake has the word.
Operand from_torch(PyObject* value, bool to_write);

}  // namespace gg::dlpack
