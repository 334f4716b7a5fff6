// gg.cpu's vec_set, add and mul.
#include <algorithm>

#include "cpu/functions.h"
#include "dispatch/dispatch.h"
#include "operand.h"
#include "shortcut.h"
#include "walk.h"

namespace gg {
namespace {

constexpr Signature kVecSet = {"vec_set",
                               {"out", "value"},
                               1,
                               2,
                               2,
                               R"(vec_set($module, out, /, value)
--

Fill an array of any float type with a number, rounded once, and return the array.

>>> z = np.zeros(4, np.float16)
>>> _ = gg.cpu.vec_set(z[::2], 1.5)
>>> z.tolist()
[1.5, 0.0, 1.5, 0.0]
)"};

constexpr Signature kAddSignature = {"add",
                                     {"a", "b", "out"},
                                     2,
                                     2,
                                     2,
                                     R"(add($module, a, b, /, *, out=None)
--

a + b, correctly rounded, with broadcasting.

The operands are arrays of one type: float32, float16 or bfloat16. Either may be a number, which is
first rounded to that type.

>>> y = np.ones(2, np.float16)
>>> gg.cpu.add(y, 0.5, out=y).tolist()
[1.5, 1.5]
)"};

constexpr Signature kMulSignature = {"mul",
                                     {"a", "b", "out"},
                                     2,
                                     2,
                                     2,
                                     R"(mul($module, a, b, /, *, out=None)
--

a * b, correctly rounded, for the operands that add takes.

>>> gg.cpu.mul(np.float16([[1], [2]]), np.float16([3, 4])).tolist()
[[3.0, 4.0], [6.0, 8.0]]
)"};

[[gnu::noinline]] Ref fill_any(const Call& call) {
    const Operand out = destination(call, call[0], kFloats);
    const Number value(call, "value", call[1], out.type);
    const MapKernel fill = active_kernels().elementwise.fill[out.type];
    map_elements({nullptr, &value, out}, fill);
    return Ref::share(call[0]);
}

Ref vec_set(const Call& call) {
    const PlainArray out(call[0]);
    if (out.type != GG_TYPE_F32 || !out.is_output() || !PyFloat_CheckExact(call[1]))
        return fill_any(call);
    return out.fill_with(active_kernels().elementwise.fill[GG_TYPE_F32], nullptr, call[1]);
}

OwnedShape broadcast(const Call& call, Shape a, Shape b) {
    OwnedShape shape;
    shape.ndim = std::max(a.ndim, b.ndim);
    for (int back = 1; back <= shape.ndim; back++) {
        const npy_intp from_a = back <= a.ndim ? a.dims[a.ndim - back] : 1;
        const npy_intp from_b = back <= b.ndim ? b.dims[b.ndim - back] : 1;
        if (from_a != from_b && from_a != 1 && from_b != 1) {
            fail(PyExc_ValueError, "%s: a has shape %R and b has shape %R, which don't broadcast",
                 call.function, a.tuple().get(), b.tuple().get());
        }
        shape.dims[shape.ndim - back] = from_a == 1 ? from_b : from_a;
    }
    return shape;
}

// How firmly an operand sets the result's type: an array, a NumPy scalar of a type that we
// compute in, a list, and last any other number.
enum class Kind : uint8_t { kNumber, kList, kTypedNumber, kArray };

Kind kind_of(PyObject* value) {
    if (PyList_Check(value) || PyTuple_Check(value)) return Kind::kList;
    if (!is_number(value)) return Kind::kArray;
    if (PyFloat_Check(value)) return Kind::kNumber;
    return computable().has(type_of_scalar(value)) ? Kind::kTypedNumber : Kind::kNumber;
}

[[gnu::noinline]] Ref combine_any(const Call& call, Arithmetic operation) {
    const char* const names[] = {"a", "b"};
    const Kind kinds[] = {kind_of(call[0]), kind_of(call[1])};
    const int first = kinds[1] > kinds[0] ? 1 : 0;  // both operations commute
    const int second = 1 - first;
    const bool untyped = kinds[first] == Kind::kNumber;
    const Ref plain = untyped ? call_intake("as_double", "Ossi", call[0], call.function, "a", 1)
                              : Ref::share(call[first]);
    Operand x = input(call, names[first], plain.get(), computable());

    const ElementwiseKernels& kernels = active_kernels().elementwise;
    const auto run = [&](const View& left, const View& right, Result& result) {
        map_elements({&left, &right, result}, kernels.with_array[operation][x.type],
                     kernels.with_number[operation][x.type]);
        return result.finish();
    };
    if (kinds[second] == Kind::kNumber || kinds[second] == Kind::kTypedNumber) {
        const Number y(call, names[second], call[second], x.type);
        Result result(call, call.optional(2), {x.type}, x.dimensions(), &x);
        result.protect(x, true);
        return run(x, y, result);
    }

    Operand y = input(call, names[second], call[second], computable(x.type));
    if (y.type != x.type) {
        fail(PyExc_TypeError,
             R"(%s: a is %s and b is %s; expected one type. Convert b with gg.cpu.cast(b, "%s"))",
             call.function, gg_type_name(x.type), gg_type_name(y.type), gg_type_name(x.type));
    }
    const OwnedShape shape =
        broadcast(call, (first == 0 ? x : y).dimensions(), (first == 0 ? y : x).dimensions());
    if (y.count > x.count) std::swap(x, y);  // kernels broadcast y best
    Result result(call, call.optional(2), {x.type}, shape, &x);
    result.protect(x, true);
    result.protect(y, true);
    return run(x, y, result);
}

template <Arithmetic kOperation>
Ref combine(const Call& call) {
    const PlainArray out(call[2]);
    const PlainArray a(call[0]);
    if (out.is_output() && a.feeds(out, out.type)) {
        const ElementwiseKernels& kernels = active_kernels().elementwise;
        if (a.type == GG_TYPE_F32 && PyFloat_CheckExact(call[1])) {
            return out.fill_with(kernels.with_number[kOperation][a.type], a.data(), call[1]);
        }
        if (const PlainArray b(call[1]); b.feeds(out, out.type)) {
            return out.fill_with(kernels.with_array[kOperation][a.type], a.data(), b.data());
        }
    }
    return combine_any(call, kOperation);
}

}  // namespace

void define_arithmetic(PyObject* module) {
    define<kVecSet, vec_set>(module);
    define<kAddSignature, combine<kAdd>>(module);
    define<kMulSignature, combine<kMul>>(module);
}

}  // namespace gg
