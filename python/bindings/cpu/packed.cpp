// gg.cpu.pack and gg.cpu.Packed
#include "cpu/packed.h"

#include <cstring>

#include "cpu/run.h"

namespace gg {
namespace {

constexpr const char* kComputeNames[] = {"float32", "bf16", "int8"};  // by gg_compute

struct PackedObject {
    PyObject base;
    gg_packed* weight;
};

PyTypeObject* packed_type = nullptr;

const gg_packed& weight_of(PyObject* self) {
    return *reinterpret_cast<PackedObject*>(self)->weight;
}

void destroy(PyObject* self) {
    PyTypeObject* type = Py_TYPE(self);
    gg_cpu_packed_free(reinterpret_cast<PackedObject*>(self)->weight);
    type->tp_free(self);
    Py_DECREF(type);
}

PyObject* shape(PyObject* self, void* /*closure*/) {
    const gg_packed& weight = weight_of(self);
    return PyArray_IntTupleFromIntp(weight.ndim, reinterpret_cast<const npy_intp*>(weight.shape));
}

Py_ssize_t length(PyObject* self) { return weight_of(self).shape[0]; }

PyObject* format(PyObject* self, void* /*closure*/) {
    return PyUnicode_FromString(gg_type_name(weight_of(self).type));
}

PyObject* nbytes(PyObject* self, void* /*closure*/) {
    return PyLong_FromLongLong(weight_of(self).bytes);
}

PyObject* compute(PyObject* self, void* /*closure*/) {
    return PyUnicode_FromString(kComputeNames[weight_of(self).compute]);
}

PyObject* repr(PyObject* self) {
    const gg_packed& weight = weight_of(self);
    return PyUnicode_FromFormat("Packed(shape=%s, weight='%s', compute='%s')",
                                weight.dimensions().text().c_str(), gg_type_name(weight.type),
                                kComputeNames[weight.compute]);
}

Ref attribute(const char* module, const char* name) {
    return Ref(PyObject_GetAttrString(Ref(PyImport_ImportModule(module)).get(), name));
}

// An array or a Quantized.
Ref unpacked(const gg_packed& weight) {
    const bool blocks = is_block_type(weight.type);
    npy_intp dims[3];
    std::copy_n(weight.shape, weight.ndim, dims);
    if (blocks) dims[weight.ndim - 1] = bytes_of(weight.type, weight.k());
    PyArray_Descr* descr =
        blocks ? PyArray_DescrFromType(NPY_UINT8)
               : reinterpret_cast<PyArray_Descr*>(descr_of({weight.type}).release());
    Ref rows(PyArray_Empty(weight.ndim, dims, descr, 0));
    run("Packed", operators->unpack, weight, PyArray_BYTES(rows.array()));
    if (!blocks) return rows;
    return Ref(PyObject_CallFunction(attribute("gg", "Quantized").get(), "Os", rows.get(),
                                     gg_type_name(weight.type)));
}

// A pickle calls pack again, so it holds neither the layout nor a private name.
Ref reduced(const gg_packed& weight) {
    const Ref arguments(PyTuple_Pack(1, attribute("gg.cpu", "pack").get()));
    const Ref keywords(Py_BuildValue("{ss}", "compute", kComputeNames[weight.compute]));
    const Ref repack(
        PyObject_Call(attribute("functools", "partial").get(), arguments.get(), keywords.get()));
    return Ref(Py_BuildValue("O(O)", repack.get(), unpacked(weight).get()));
}

template <Ref (*kBody)(const gg_packed&)>
PyObject* method(PyObject* self, PyObject* /*unused*/) {
    try {
        return kBody(weight_of(self)).release();
    } catch (const PythonError&) {
        return nullptr;
    }
}

PyObject* refuse_array(PyObject* /*self*/, PyObject* /*arguments*/, PyObject* /*keywords*/) {
    PyErr_SetString(PyExc_TypeError, "a gg.cpu.Packed is no array. Its unpack() gives the weight");
    return nullptr;
}

// Whether an array is a view of a read-only mmap, as the tensors of gg.checkpoint.open are.
bool is_mapped(PyObject* owner) {
    while (owner != nullptr && (PyArray_Check(owner) || PyMemoryView_Check(owner))) {
        owner = PyArray_Check(owner) ? PyArray_BASE(reinterpret_cast<PyArrayObject*>(owner))
                                     : PyMemoryView_GET_BASE(owner);
    }
    if (owner == nullptr || std::strcmp(Py_TYPE(owner)->tp_name, "mmap.mmap") != 0) return false;
    return PyMemoryView_GET_BUFFER(Ref(PyMemoryView_FromObject(owner)).get())->readonly != 0;
}

constexpr char kPackedDoc[] = R"(A weight that gg.cpu.pack has laid out for gg.cpu.linear.

It is immutable, may be shared among threads, and pickles as its weight.

>>> packed = gg.cpu.pack(np.ones((16, 32), np.float16))
>>> packed.shape, packed.nbytes, packed.format, packed.compute
((16, 32), 1024, 'float16', 'float32')
)";

void define_type(PyObject* module) {
    static PyGetSetDef properties[] = {
        {"shape", shape, nullptr, "The weight's shape in values.", nullptr},
        {"format", format, nullptr, "The name of the stored weight's block format or float type.",
         nullptr},
        {"nbytes", nbytes, nullptr, "The size of the copy, with its padding.", nullptr},
        {"compute", compute, nullptr, R"("float32", "bf16" or "int8".)", nullptr},
        {}};
    static PyMethodDef methods[] = {
        {"unpack", method<unpacked>, METH_NOARGS,
         "unpack($self, /)\n--\n\nA copy of the stored weight: an array or a gg.Quantized."},
        {"__reduce__", method<reduced>, METH_NOARGS, nullptr},
        {"__array__", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(refuse_array)),
         METH_VARARGS | METH_KEYWORDS, nullptr},
        {}};
    PyType_Slot slots[] = {{Py_tp_doc, const_cast<char*>(kPackedDoc)},
                           {Py_tp_dealloc, reinterpret_cast<void*>(destroy)},
                           {Py_tp_repr, reinterpret_cast<void*>(repr)},
                           {Py_mp_length, reinterpret_cast<void*>(length)},
                           {Py_tp_getset, properties},
                           {Py_tp_methods, methods},
                           {}};
    PyType_Spec spec = {
        "gg.cpu.Packed", sizeof(PackedObject), 0,
        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    packed_type = reinterpret_cast<PyTypeObject*>(Ref(PyType_FromSpec(&spec)).release());
    if (PyModule_AddType(module, packed_type) < 0) throw PythonError{};
}

gg_compute parse_compute(PyObject* value) {
    if (value == nullptr) return GG_COMPUTE_F32;
    for (int i = 0; i <= GG_COMPUTE_INT8 && PyUnicode_Check(value); i++) {
        if (PyUnicode_CompareWithASCIIString(value, kComputeNames[i]) == 0) {
            return static_cast<gg_compute>(i);
        }
    }
    fail(PyExc_ValueError, R"(pack: compute is %R; expected "float32", "bf16" or "int8")", value);
}

constexpr Signature kPack = R"(pack($module, weight, /, *, compute='float32')
--

Copy an (n, k) float array or gg.Quantized into the layout that linear is fastest on.

It also takes a stack of them, (experts, n, k), for expert_linear.

compute="float32" keeps linear's error bound. "bf16" rounds a float weight and x to bfloat16, which
adds up to 2^-7 * sum(|x * w|). "int8" keeps a gg.Quantized as it is and rounds each 32 values of x
to int8, which adds up to max(|x|) / 250 * sum(|w|) for each such block. "float32" and "int8" give
the same bits on every CPU with FMA, and for a row whatever rows come with it.

>>> packed = gg.cpu.pack(np.float16([[3, 4], [5, 6]]))
>>> gg.cpu.linear([1, 2], packed).tolist()
[11.0, 17.0]
)";

Ref pack(const Call& call) {
    const gg_compute how = parse_compute(call[1]);
    if (packed_weight(call[0]) != nullptr) {
        fail(PyExc_TypeError, "pack: weight is packed already; pass weight.unpack()");
    }
    const Operand weight = input(call, "weight", call[0], {kWeights});
    Ref self(packed_type->tp_alloc(packed_type, 0));
    run(call.function, operators->pack, weight, is_mapped(weight.array.get()), how,
        reinterpret_cast<PackedObject*>(self.get())->weight);
    return self;
}

const Part kPart([](PyObject* module) {
    define_type(module);
    define<kPack, pack>(module);
});

}  // namespace

const gg_packed* packed_weight(PyObject* value) {
    return Py_IS_TYPE(value, packed_type) ? &weight_of(value) : nullptr;
}

}  // namespace gg
