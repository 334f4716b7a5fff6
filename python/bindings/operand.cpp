#include "operand.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "dlpack_tensor.h"

namespace gg {
namespace {

static_assert(sizeof(npy_intp) == sizeof(int64_t), "the Python modules need a 64-bit system");

// What gg._intake.as_array says of its array, when it doesn't name a type.
constexpr long kAsItsDtype = -1;
constexpr long kNumbers = -2;

// Fills in dense strides in the order of like's, or returns null for C order.
const npy_intp* strides_like(const View* like, Shape shape, int64_t item_size, npy_intp* strides) {
    if (like == nullptr || like->dense || like->dimensions() != shape) return nullptr;
    for (int i = 0; i < shape.ndim; i++) {
        if (like->strides[i] == 0 && shape.dims[i] > 1) return nullptr;
    }
    int axes[kMaxDims];
    std::iota(axes, axes + shape.ndim, 0);
    std::stable_sort(axes, axes + shape.ndim, [&](int a, int b) {
        return std::abs(like->strides[a]) > std::abs(like->strides[b]);
    });
    for (int i = shape.ndim - 1; i >= 0; i--) {
        strides[axes[i]] = item_size;
        if (__builtin_mul_overflow(item_size, shape.dims[axes[i]], &item_size)) return nullptr;
    }
    return strides;
}

Operand allocate(Dtype dtype, Shape shape, const View* like) {
    if (shape.ndim > kMaxDims) fail(PyExc_ValueError, "the result would have %d axes", shape.ndim);
    const int64_t item_size = dtype.type == kIndexType ? 8 : bytes_of(dtype.type, 1);
    npy_intp strides[kMaxDims];
    const npy_intp* order = strides_like(like, shape, item_size, strides);
    uint64_t bytes = item_size;  // if it wraps, NumPy refuses the shape
    for (int i = 0; i < shape.ndim; i++) bytes *= shape.dims[i];
    Ref array;
    Ref descr = dtype.type == kIndexType
                    ? Ref(reinterpret_cast<PyObject*>(PyArray_DescrFromType(NPY_INT64)))
                    : descr_of(dtype);
    allocating(static_cast<int64_t>(bytes), [&] {
        array = Ref(PyArray_NewFromDescr(
            &PyArray_Type, reinterpret_cast<PyArray_Descr*>(descr.release()), shape.ndim,
            reinterpret_cast<const npy_intp*>(shape.dims), order, nullptr, 0, nullptr));
    });
    return Operand(std::move(array));
}

Operand allocate_blocks(gg_type format, Shape values) {
    OwnedShape shape(values);
    shape.dims[shape.ndim - 1] = bytes_of(format, shape.dims[shape.ndim - 1]);
    auto* const dims = reinterpret_cast<npy_intp*>(shape.dims);
    Operand blocks;
    allocating(PyArray_MultiplyList(dims, shape.ndim),
               [&] { blocks = Operand(Ref(PyArray_SimpleNew(shape.ndim, dims, NPY_UINT8))); });
    blocks.type = format;
    return blocks;
}

Operand take(const Call& call, const char* name, PyObject* value, const Accepts& accepts,
             bool to_write) {
    if (PyArray_CheckExact(value)) return Operand(Ref::share(value));
    if (Operand tensor = dlpack::from_torch(value, to_write); tensor.present()) return tensor;
    const gg_type for_numbers = accepts.for_numbers;
    const Ref pair =
        call_intake("as_array", "Ossiii", value, call.function, name, int{to_write},
                    int{for_numbers != GG_TYPE_F64}, static_cast<int>(accepts.overflow));
    Operand operand(Ref::share(PyTuple_GET_ITEM(pair.get(), 0)));
    const long meaning = PyLong_AsLong(PyTuple_GET_ITEM(pair.get(), 1));
    if (meaning == kNumbers) {
        Operand rounded = allocate({for_numbers}, operand.dimensions(), nullptr);
        gg_cast(operand.data, operand.type, rounded.data, for_numbers, GG_OVERFLOW_IEEE,
                operand.count);
        return rounded;
    }
    if (meaning != kAsItsDtype) operand.type = static_cast<gg_type>(meaning);
    return operand;
}

void check_type(const Call& call, const char* name, Operand& operand, const Accepts& accepts) {
    if (is_in(operand.type, accepts.types)) return;
    if (accepts.raw_bits && operand.type == GG_TYPE_INVALID &&
        gg_type_block_bytes(accepts.for_numbers) == 2 &&
        PyArray_TYPE(operand.array.array()) == NPY_UINT16) {
        operand.type = accepts.for_numbers;
        return;
    }
    call_intake("refuse_type", "ssOzss", call.function, name, operand.array.get(),
                gg_type_name(operand.type), accepts.types.description,
                gg_type_name(accepts.for_numbers));
    throw PythonError{};
}

struct Span {
    const char* first;
    const char* end;
};

Span span_of(const View& view) {
    if (view.dense) return {view.data, view.data + view.count * view.item_size};
    Span span = {view.data, view.data + view.item_size};
    for (int i = 0; i < view.ndim; i++) {
        (view.strides[i] < 0 ? span.first : span.end) += view.strides[i] * (view.shape[i] - 1);
    }
    return span;
}

// Whether each element of `out` covers its own element of `in`, and no other.
bool same_elements(const Operand& in, const Operand& out) {
    if (in.data != out.data || in.dimensions() != out.dimensions()) return false;
    for (int i = 0; i < in.ndim; i++) {
        if (in.shape[i] == 1) continue;
        if (in.strides[i] != out.strides[i] || std::abs(in.strides[i]) < in.item_size) return false;
    }
    return true;
}

bool is_integer(PyObject* value) {
    return PyLong_Check(value) ||
           (PyArray_IsScalar(value, Integer) && !PyArray_IsScalar(value, Timedelta));
}

// Whether `value` is a Python float, or an integer that surely fits one.
bool read_exact_double(PyObject* value, double& wide) {
    if (PyFloat_Check(value)) {
        wide = PyFloat_AS_DOUBLE(value);
        return true;
    }
    if (!is_integer(value)) return false;
    constexpr long long kExact = 1LL << 53;
    int too_long = 0;
    const long long whole = PyLong_AsLongLongAndOverflow(value, &too_long);
    wide = static_cast<double>(whole);
    return too_long == 0 && -kExact < whole && whole < kExact;
}

}  // namespace

Operand::Operand(Ref from) : array(std::move(from)) {
    PyArrayObject* source = array.array();
    data = PyArray_BYTES(source);
    ndim = PyArray_NDIM(source);
    shape = reinterpret_cast<const int64_t*>(PyArray_DIMS(source));
    strides = reinterpret_cast<const int64_t*>(PyArray_STRIDES(source));
    for (int i = 0; i < ndim; i++) count *= shape[i];
    item_size = PyArray_ITEMSIZE(source);
    swapped = !PyArray_ISNOTSWAPPED(source);
    dense = PyArray_IS_C_CONTIGUOUS(source) && !swapped;
    type = type_of(PyArray_DESCR(source));
    if (PyArray_ISINTEGER(source))
        integers = PyArray_ISSIGNED(source) ? Integers::kSigned : Integers::kUnsigned;
    if (PyArray_ISBOOL(source)) integers = Integers::kBoolean;
}

Operand any_array(const Call& call, const char* name, PyObject* value, const Accepts& accepts) {
    return take(call, name, value, accepts, false);
}

Operand input(const Call& call, const char* name, PyObject* value, const Accepts& accepts) {
    // With one return, the operand is built where the caller wants it. A copy would stall.
    Operand operand = value ? take(call, name, value, accepts, false) : Operand();
    if (value) check_type(call, name, operand, accepts);
    return operand;
}

Operand destination(const Call& call, PyObject* value, const Accepts& accepts, const char* name) {
    Operand out = take(call, name, value, accepts, true);
    check_type(call, name, out, accepts);
    if (!PyArray_ISWRITEABLE(out.array.array())) {
        fail(PyExc_ValueError, "%s: %s is read-only; pass a writeable array", call.function, name);
    }
    for (int i = 0; !out.dense && out.count > 0 && i < out.ndim; i++) {
        if (out.shape[i] > 1 && std::abs(out.strides[i]) < out.item_size) {
            fail(PyExc_ValueError,
                 "%s: %s's elements share memory along axis %d; pass an array that isn't "
                 "broadcast",
                 call.function, name, i);
        }
    }
    return out;
}

Operand ids_input(const Call& call, PyObject* value, int64_t count, const char* owner,
                  const char* what) {
    Operand ids(PyArray_CheckExact(value)
                    ? Ref::share(value)
                    : call_intake("as_ids", "OssLs", value, call.function, owner,
                                  static_cast<long long>(count), what));
    if (!PyArray_ISINTEGER(ids.array.array())) {
        fail(PyExc_TypeError,
             "%s: ids is %S; expected an integer type. Convert it with ids.astype(int), or a mask "
             "with np.flatnonzero(ids)",
             call.function, PyArray_DESCR(ids.array.array()));
    }
    return ids;
}

bool keep_apart(Operand& operand, const Operand& written, bool mapped) {
    if (!operand.present() || operand.count == 0 || written.count == 0) return false;
    const Span changed = span_of(written);
    const Span read = span_of(operand);
    if (changed.end <= read.first || read.end <= changed.first) return false;
    if (mapped && same_elements(operand, written)) return false;
    Ref apart = call_intake("apart_from", "OO", operand.array.get(), written.array.get());
    if (apart.get() == operand.array.get()) return false;
    const gg_type type = operand.type;
    operand = Operand(std::move(apart));
    operand.type = type;
    return true;
}

bool is_number(PyObject* value) {
    if (PyArray_CheckExact(value)) return false;
    if (PyFloat_Check(value) || is_integer(value)) return true;
    if (type_of_scalar(value) != GG_TYPE_INVALID) return true;
    return call_intake("is_number", "(O)", value).get() == Py_True;
}

Number::Number(const Call& call, const char* name, PyObject* value, gg_type of_type) {
    data = reinterpret_cast<char*>(&bits_);
    type = of_type;
    item_size = bytes_of(type, 1);
    double wide = 0;
    if (read_exact_double(value, wide)) {
        gg_cast(&wide, GG_TYPE_F64, data, type, GG_OVERFLOW_IEEE, 1);
        return;
    }
    const bool is_ours = type_of_scalar(value) != GG_TYPE_INVALID;
    const Ref scalar = is_ours ? Ref::share(value)
                               : call_intake("as_double", "Ossi", value, call.function, name,
                                             int{type != GG_TYPE_F64});
    const Operand number{Ref(PyArray_FROM_O(scalar.get()))};
    gg_cast(number.data, number.type, data, type, GG_OVERFLOW_IEEE, 1);
}

double number_option(const Call& call, const char* name, PyObject* value, double otherwise) {
    if (value == nullptr || read_exact_double(value, otherwise)) return otherwise;
    return PyFloat_AS_DOUBLE(call_intake("as_double", "Ossi", value, call.function, name, 1).get());
}

bool flag_option(PyObject* value, bool otherwise) {
    const int truth = value ? PyObject_IsTrue(value) : int{otherwise};
    if (truth < 0) throw PythonError{};
    return truth != 0;
}

const View& Result::make(gg_type type, Shape shape, const View* like) {
    const bool blocks = is_block_type(type);
    if (out_ == nullptr) {
        return array_ =
                   blocks ? allocate_blocks(type, shape) : allocate({type, swapped}, shape, like);
    }
    array_ = destination(call_, out_, {only(type), type, raw_bits});
    if (blocks ? Shape(array_.value_shape()) != shape : array_.dimensions() != shape) {
        fail(PyExc_ValueError, "%s: out has shape %s, but the result has shape %s", call_.function,
             Shape(array_.value_shape()).text().c_str(), shape.text().c_str());
    }
    for (size_t i = 0; i < mapped_.size(); i++) {
        if (mapped_[i] != nullptr) keep_apart(*mapped_[i], array_, true);
        if (others_[i] != nullptr) keep_apart(*others_[i], array_);
    }
    return array_;
}

Ref Result::finish() {
    if (out_ != nullptr) return Ref::share(out_);
    if (is_block_type(array_.type)) {
        return call_intake("Quantized", "Os", array_.array.get(), gg_type_name(array_.type));
    }
    return Ref(PyArray_Return(reinterpret_cast<PyArrayObject*>(array_.array.release())));
}

}  // namespace gg
