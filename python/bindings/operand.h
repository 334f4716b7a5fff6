// Arguments as arrays: taking them in, checking them, and making results.
#pragma once

#include "dtypes.h"
#include "fastcall.h"
#include "kernels/table.h"
#include "view.h"

namespace gg {

// The types that a parameter takes.
struct Accepts {
    uint64_t types;  // a bit for each gg_type
    gg_type for_numbers;
    const char* description;
    bool raw_bits = false;  // uint16 stands for for_numbers

    bool has(gg_type type) const { return type < 64 && (types >> type & 1) != 0; }
};

constexpr uint64_t kBlockTypeBits = ((uint64_t{1} << kBlockTypes) - 1) << GG_TYPE_Q4_0;
constexpr uint64_t kFloatTypeBits = (1U << kFloatTypes) - 1;
constexpr Accepts kFloats = {kFloatTypeBits, GG_TYPE_F64, "a float type"};
constexpr Accepts kFloatsOrBlocks = {kFloatTypeBits | kBlockTypeBits, GG_TYPE_F64,
                                     "a float type or a gg.Quantized"};

constexpr Accepts computable(gg_type for_numbers = GG_TYPE_F32) {
    return {(1U << kComputeTypes) - 1, for_numbers, "float32, float16 or bfloat16"};
}

inline Accepts only(gg_type type, bool raw_bits = false) {
    return {uint64_t{1} << type, type, nullptr, raw_bits};
}

struct Shape {
    int ndim;
    const npy_intp* dims;

    bool operator==(const Shape& other) const {
        if (ndim != other.ndim) return false;
        for (int i = 0; i < ndim; i++) {
            if (dims[i] != other.dims[i]) return false;
        }
        return true;
    }
    Ref tuple() const { return tuple_of(ndim, dims); }
};

// Room for a shape that is worked out.
struct OwnedShape {
    int ndim = 0;
    npy_intp dims[2 * kMaxDims];

    void append(const npy_intp* first, int count) {
        for (int i = 0; i < count; i++) dims[ndim++] = first[i];
    }
    operator Shape() const { return {ndim, dims}; }  // NOLINT(google-explicit-constructor)
};

// For blocks, the view is of their bytes.
struct Operand : View {
    Ref array;
    gg_type type = GG_TYPE_INVALID;

    Operand() = default;
    explicit Operand(Ref from);

    Shape dimensions() const { return {ndim, shape}; }
    // The shape in values, which for blocks differs in the last axis.
    OwnedShape value_shape() const;
};

// Any supported object, of any dtype. Python numbers and lists become `for_numbers`.
Operand any_array(const Call& call, const char* name, PyObject* value, gg_type for_numbers);

Operand input(const Call& call, const char* name, PyObject* value, const Accepts& accepts);

// An array to be written. Nothing is converted or copied.
Operand destination(const Call& call, PyObject* value, const Accepts& accepts);

// A Python or NumPy real scalar.
bool is_number(PyObject* value);

// A number, rounded once, as an array with no axes.
class Number : public View {
public:
    Number(const Call& call, const char* name, PyObject* value, gg_type type);
    Number(const Number&) = delete;
    Number& operator=(const Number&) = delete;

private:
    uint64_t bits_ = 0;
};

// A function's result: the caller's `out` once checked, or else a new array.
class Result : public Operand {
public:
    // A new array has the memory order of `like`, if that has its shape.
    Result(const Call& call, PyObject* out, Dtype dtype, Shape shape, const View* like,
           bool raw_bits = false);

    // Replaces `operand` by a copy if writing the result could change it before it is read. If
    // `elementwise`, it may be the very same elements.
    void protect(Operand& operand, bool elementwise) const;

    Ref finish();

private:
    PyObject* out_;
};

}  // namespace gg
