// Objects as views: arguments, numbers and results.
#pragma once

#include "array/callback.h"
#include "dtypes.h"
#include "fastcall.h"
#include "ops/caller.h"

namespace gg {

// What a parameter takes.
struct Accepts {
    TypeSet types;
    gg_type for_numbers = GG_TYPE_F32;        // what Python numbers and lists become
    bool raw_bits = false;                    // uint16 stands for for_numbers
    gg_overflow overflow = GG_OVERFLOW_IEEE;  // for numbers past float64
};

struct Operand : View {
    Ref array;

    Operand() = default;
    explicit Operand(Ref from);
};

// Any supported object, of any dtype.
Operand any_array(const Call& call, const char* name, PyObject* value, const Accepts& accepts);

// A null value gives an operand that isn't present.
Operand input(const Call& call, const char* name, PyObject* value,
              const Accepts& accepts = {kComputable});

// An array to be written. Nothing is converted or copied.
Operand destination(const Call& call, PyObject* value, const Accepts& accepts,
                    const char* name = "out");

// Integers that index the `count` rows or experts (`what`) of the argument `owner`.
Operand ids_input(const Call& call, PyObject* value, int64_t count, const char* owner,
                  const char* what);

// Replaces an input by a copy if it shares memory with `written`, and tells whether it did. A
// `mapped` one may be the very same elements.
bool keep_apart(Operand& operand, const Operand& written, bool mapped = false);

// A Python or NumPy real scalar.
bool is_number(PyObject* value);

// A number, rounded once, as an array with no axes.
class Number : public View {
public:
    Number(const Call& call, const char* name, PyObject* value, gg_type of_type);
    Number(const Number&) = delete;
    Number& operator=(const Number&) = delete;

private:
    uint64_t bits_ = 0;
};

// These give `otherwise` for a null value. The number can still be rounded once to a float32.
double number_option(const Call& call, const char* name, PyObject* value, double otherwise);
bool flag_option(PyObject* value, bool otherwise = false);

// A function's result: the caller's `out` once checked, or else a new array. An input that `out`
// overlaps is replaced by a copy, but the `mapped` ones may be the very same elements.
class Result final : public Output {
public:
    using Inputs = std::array<Operand*, 4>;  // the rest are null

    Result(const Call& call, PyObject* out, const Inputs& mapped = {}, const Inputs& others = {})
        : call_(call), out_(out), mapped_(mapped), others_(others) {}

    const View& make(gg_type type, Shape shape, const View* like = nullptr) override;
    Ref finish();

    bool swapped = false;   // a new array's byte order
    bool raw_bits = false;  // `out` may be uint16

private:
    const Call& call_;
    PyObject* out_;
    Inputs mapped_;
    Inputs others_;
    Operand array_;
};

// Each module supplies this. It runs `create`, which makes one array of this size.
void allocating(int64_t bytes, Callback<> create);

}  // namespace gg
