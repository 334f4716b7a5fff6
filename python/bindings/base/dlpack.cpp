#include "base/dlpack.h"

#include <memory>

#include "dlpack_tensor.h"

namespace gg {
namespace {

using namespace dlpack;

template <class Managed>
Ref consume(PyObject* capsule) {
    auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kName));
    bool writeable = false;  // the old protocol can't say, and its producers may be immutable
    bool copied = false;
    if constexpr (kIsVersioned<Managed>) {
        if (managed->major != 1) fail(PyExc_BufferError, "DLPack %u is too new", managed->major);
        writeable = (managed->flags & kReadOnly) == 0;
        copied = (managed->flags & kCopied) != 0;
    }
    const Ref array = view_of(managed->tensor, NPY_VOID, writeable);
    Ref owner(PyCapsule_New(managed, Managed::kName, delete_if_unused<Managed>));
    PyCapsule_SetName(capsule, Managed::kUsedName);
    if (PyArray_SetBaseObject(array.array(), owner.release()) < 0) throw PythonError{};
    return Ref(Py_BuildValue("OiO", array.get(), int{managed->tensor.type_code},
                             copied ? Py_True : Py_False));
}

template <class Managed>
struct Export {
    Managed managed = {};
    int64_t shape[kMaxDims] = {};
    int64_t strides[kMaxDims] = {};
    PyObject* array = nullptr;

    // A consumer may call this from any thread, and even after Python has ended.
    static void release(Managed* managed) {
        const std::unique_ptr<Export> self(static_cast<Export*>(managed->context));
        if (!Py_IsInitialized()) return;
        const PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF(self->array);
        PyGILState_Release(state);
    }
};

template <class Managed>
Ref produce(const Operand& source, uint8_t type_code, bool copied) {
    auto exported = std::make_unique<Export<Managed>>();
    for (int i = 0; i < source.ndim; i++) {
        exported->shape[i] = source.shape[i];
        exported->strides[i] = source.strides[i] / source.item_size;
    }
    Managed& managed = exported->managed;
    const auto bits = static_cast<uint8_t>(source.item_size * 8);
    managed.tensor = {source.data,       kCpu, 0, source.ndim, type_code, bits, 1, exported->shape,
                      exported->strides, 0};
    managed.context = exported.get();
    managed.deleter = Export<Managed>::release;
    if constexpr (kIsVersioned<Managed>) {
        managed.major = 1;
        managed.minor = 1;  // the first with float8 types
        managed.flags =
            (PyArray_ISWRITEABLE(source.array.array()) ? 0 : kReadOnly) | (copied ? kCopied : 0);
    }
    Ref capsule(PyCapsule_New(&managed, Managed::kName, delete_if_unused<Managed>));
    exported.release()->array = Py_NewRef(source.array.get());
    return capsule;
}

constexpr Signature kFromCapsule = R"(_from_capsule($module, capsule, /)
--

Take over a DLPack capsule. Return its raw elements, their type code, and whether they are a copy.
)";

Ref from_capsule(const Call& call) {
    if (PyCapsule_IsValid(call[0], Versioned::kName)) return consume<Versioned>(call[0]);
    if (PyCapsule_IsValid(call[0], Legacy::kName)) return consume<Legacy>(call[0]);
    fail(PyExc_BufferError, "%R is no unused DLPack capsule", call[0]);
}

constexpr Signature kToCapsule = R"(_to_capsule($module, array, code, versioned, copied, /)
--

Make a DLPack capsule that keeps the array alive.
)";

Ref to_capsule(const Call& call) {
    const Operand source = any_array(call, "array", call[0], {kFloats, GG_TYPE_F64});
    const auto code = static_cast<uint8_t>(PyLong_AsLong(call[1]));
    if (PyErr_Occurred()) throw PythonError{};
    const bool copied = call[3] == Py_True;
    return call[2] == Py_True ? produce<Versioned>(source, code, copied)
                              : produce<Legacy>(source, code, copied);
}

}  // namespace

void define_dlpack(PyObject* module) {
    define<kFromCapsule, from_capsule>(module);
    define<kToCapsule, to_capsule>(module);
}

}  // namespace gg
