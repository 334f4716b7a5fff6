// The adapter between METH_FASTCALL and our array functions. pybind11's own dispatch would cost
// more than a thousand elements do.
#pragma once

#include <array>
#include <new>

#include "python_api.h"

namespace gg {

constexpr int kMaxParameters = 10;

// Read at compile time from a docstring, which starts with the signature in the form that `inspect`
// reads: "name($module, x, /, dtype, *, out=None)\n--\n\n".
struct Signature {
    using Name = std::array<char, 24>;

    const char* doc;
    Name name = {};
    std::array<Name, kMaxParameters + 1> parameters = {};  // up to an empty one
    int positional_only = 0;  // how many of the first are each of these
    int required = 0;
    int positional = -1;

    constexpr Signature(const char* docstring)
        : doc(docstring) {  // NOLINT(google-explicit-constructor)
        const char* p = read_name(doc, name);
        int count = 0;
        for (;;) {
            while (*p != ',' && *p != ')') p++;
            if (*p == ')') break;
            p += 2;
            if (*p == '/') positional_only = count;
            if (*p == '*') positional = count;
            if (*p == '/' || *p == '*') continue;
            p = read_name(p, parameters[count++]);
            if (*p != '=') required = count;
        }
        if (positional < 0) positional = count;
    }

private:
    static constexpr const char* read_name(const char* p, Name& into) {
        for (size_t i = 0; *p != '(' && *p != ')' && *p != ',' && *p != '='; i++) into[i] = *p++;
        return p;
    }
};

struct Call {
    const char* function;
    std::array<PyObject*, kMaxParameters> values;  // borrowed, or null if left out

    PyObject* operator[](int i) const { return values[i]; }
    // Null for None too.
    PyObject* optional(int i) const { return values[i] == Py_None ? nullptr : values[i]; }
};

using InternedNames = std::array<PyObject*, kMaxParameters>;

void bind(Call& call, const Signature& signature, InternedNames& names, PyObject* const* arguments,
          Py_ssize_t count, PyObject* keywords);

// Does without `bind` for a call with no keyword, or with just the first keyword-only one. It fills
// `call` in place: a copy would load as vectors what was just stored as words, which stalls.
template <const Signature& kSignature>
void bind_quickly(Call& call, InternedNames& names, PyObject* const* arguments, Py_ssize_t count,
                  PyObject* keywords) {
    constexpr int kFirstKeyword = kSignature.positional % kMaxParameters;
    const bool usual =
        keywords == nullptr ||
        (PyTuple_GET_SIZE(keywords) == 1 && PyTuple_GET_ITEM(keywords, 0) == names[kFirstKeyword]);
    if (!usual || count != kSignature.required)
        return bind(call, kSignature, names, arguments, count, keywords);
    for (int i = 0; i < kSignature.required; i++) call.values[i] = arguments[i];
    if (keywords != nullptr) call.values[kFirstKeyword] = arguments[count];
}

template <const Signature& kSignature, Ref (*kBody)(const Call&)>
PyObject* adapt(PyObject* /*module*/, PyObject* const* arguments, Py_ssize_t count,
                PyObject* keywords) {
    static InternedNames names = {};
    try {
        Call call = {kSignature.name.data(), {}};
        bind_quickly<kSignature>(call, names, arguments, count, keywords);
        return kBody(call).release();
    } catch (const PythonError&) {
        return nullptr;
    } catch (const std::bad_alloc&) {
        return PyErr_NoMemory();
    }
}

template <const Signature& kSignature, Ref (*kBody)(const Call&)>
void define(PyObject* module) {
    static PyMethodDef methods[] = {
        {kSignature.name.data(),
         reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(adapt<kSignature, kBody>)),
         METH_FASTCALL | METH_KEYWORDS, kSignature.doc},
        {}};
    if (PyModule_AddFunctions(module, methods) < 0) throw PythonError{};
}

}  // namespace gg
