#include "dlpack_tensor.h"

#include <cstring>

namespace gg::dlpack {
namespace {

// The start of the table that a type offers as __dlpack_c_exchange_api__.
struct Exchange {
    uint32_t major;
    uint32_t minor;
    void* older;
    void* allocate;
    int (*export_tensor)(void* object, Versioned** tensor);
};

// Null but for torch's Tensor and Parameter. Their subclasses may keep their values elsewhere.
const Exchange* exchange_of(PyTypeObject* type) {
    static struct {
        const char* name;
        PyTypeObject* type;
        const Exchange* exchange;
    } known[] = {{"Tensor", nullptr, nullptr}, {"Parameter", nullptr, nullptr}};
    for (auto& entry : known) {
        if (entry.type == type) return entry.exchange;
        if (entry.type != nullptr || std::strcmp(type->tp_name, entry.name) != 0) continue;
        const Ref capsule = call_intake("torch_exchange", "(O)", type);
        constexpr char kName[] = "dlpack_exchange_api";
        if (!PyCapsule_IsValid(capsule.get(), kName)) return nullptr;
        const auto* exchange = static_cast<Exchange*>(PyCapsule_GetPointer(capsule.get(), kName));
        Py_INCREF(entry.type = type);
        return entry.exchange = exchange->major == 1 ? exchange : nullptr;
    }
    return nullptr;
}

// Whether it has a property that the table drops in silence.
bool has_hidden_state(PyObject* tensor) {
    static PyObject* const requires_grad =
        Ref(PyUnicode_InternFromString("requires_grad")).release();
    static PyObject* const is_neg = Ref(PyUnicode_InternFromString("is_neg")).release();
    return Ref(PyObject_GetAttr(tensor, requires_grad)).get() != Py_False ||
           Ref(PyObject_CallMethodNoArgs(tensor, is_neg)).get() != Py_False;
}

struct Element {
    uint8_t code;
    uint8_t bits;
    int type_number;
    gg_type type = GG_TYPE_INVALID;
};
constexpr Element kElements[] = {
    {2, 32, NPY_FLOAT, GG_TYPE_F32},
    {4, 16, NPY_VOID, GG_TYPE_BF16},
    {2, 16, NPY_HALF, GG_TYPE_F16},
    {2, 64, NPY_DOUBLE, GG_TYPE_F64},
    {10, 8, NPY_VOID, GG_TYPE_E4M3FN},
    {12, 8, NPY_VOID, GG_TYPE_E5M2},
    {0, 64, NPY_INT64},
    {0, 32, NPY_INT32},
    {6, 8, NPY_BOOL},
};

}  // namespace

Ref view_of(const Tensor& tensor, int type_number, bool writeable) {
    if (tensor.ndim < 0 || tensor.ndim > kMaxDims || tensor.type_lanes != 1 ||
        tensor.type_bits == 0 || tensor.type_bits % 8 != 0) {
        fail(PyExc_BufferError, "NumPy can't hold its elements or its %d axes", tensor.ndim);
    }
    npy_intp shape[kMaxDims];
    npy_intp strides[kMaxDims];
    const int item_size = tensor.type_bits / 8;
    for (int i = 0; i < tensor.ndim; i++) {
        shape[i] = tensor.shape[i];
        strides[i] = tensor.strides ? tensor.strides[i] * item_size : 0;
    }

    static char nothing = 0;  // an empty tensor may have no address
    char* data = tensor.data ? static_cast<char*>(tensor.data) + tensor.byte_offset : &nothing;
    if (tensor.data == nullptr && PyArray_MultiplyList(shape, tensor.ndim) != 0) {
        fail(PyExc_BufferError, "it has no memory");
    }
    return Ref(PyArray_New(&PyArray_Type, tensor.ndim, shape, type_number,
                           tensor.strides ? strides : nullptr, data, item_size,
                           writeable ? NPY_ARRAY_WRITEABLE : 0, nullptr));
}

Operand from_torch(PyObject* value, bool to_write) {
    const Exchange* exchange = exchange_of(Py_TYPE(value));
    if (exchange == nullptr) return {};
    try {
        Versioned* managed = nullptr;
        if (has_hidden_state(value)) return {};
        if (exchange->export_tensor(value, &managed) != 0) throw PythonError{};
        Ref owner(PyCapsule_New(managed, Versioned::kName, delete_if_unused<Versioned>));
        const Tensor& tensor = managed->tensor;
        if (tensor.device_type != kCpu || managed->flags != 0) return {};
        for (const Element& element : kElements) {
            if (element.code != tensor.type_code || element.bits != tensor.type_bits) continue;
            Operand operand(view_of(tensor, element.type_number, to_write));
            if (PyArray_SetBaseObject(operand.array.array(), owner.release()) < 0)
                throw PythonError{};
            operand.type = element.type;
            return operand;
        }
    } catch (const PythonError&) {
        if (!PyErr_ExceptionMatches(PyExc_Exception)) throw;
        PyErr_Clear();
    }
    return {};
}

}  // namespace gg::dlpack
