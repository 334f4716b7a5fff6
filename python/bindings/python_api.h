// Python's and NumPy's C interfaces, with an owning reference and errors that unwind.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_1_22_API_VERSION
#define NPY_TARGET_VERSION NPY_1_22_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL gg_numpy_api
#ifndef GG_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>
#include <numpy/arrayscalars.h>

#include <chrono>
#include <thread>
#include <utility>

namespace gg {

// Thrown once Python's error indicator is set.
struct PythonError {};

template <class... Values>
[[noreturn]] void fail(PyObject* type, const char* format, Values... values) {
    PyErr_Format(type, format, values...);
    throw PythonError{};
}

class Ref {
public:
    Ref() = default;
    // Takes over a new reference, or throws for the null that stands for an error.
    explicit Ref(PyObject* owned) : object_(owned) {
        if (owned == nullptr) throw PythonError{};
    }
    Ref(Ref&& other) noexcept : object_(other.release()) {}
    Ref& operator=(Ref&& other) noexcept {
        std::swap(object_, other.object_);
        return *this;
    }
    ~Ref() { Py_XDECREF(object_); }

    static Ref share(PyObject* borrowed) { return Ref(Py_NewRef(borrowed)); }
    PyObject* get() const { return object_; }
    PyArrayObject* array() const { return reinterpret_cast<PyArrayObject*>(object_); }
    PyObject* release() { return std::exchange(object_, nullptr); }

private:
    PyObject* object_ = nullptr;
};

inline PyObject* intake_module() {
    static PyObject* module = nullptr;
    if (module == nullptr) module = Ref(PyImport_ImportModule("gg._intake")).release();
    return module;
}

// Rare inputs are handled in Python, by gg._intake. `format` is Py_BuildValue's.
template <class... Values>
Ref call_intake(const char* function, const char* format, Values... values) {
    return Ref(PyObject_CallMethod(intake_module(), function, format, values...));
}

// Lets go of the GIL when asked, and has it back at its end.
class Gil {
public:
    Gil() = default;
    ~Gil() { acquire(); }
    Gil(const Gil&) = delete;
    Gil& operator=(const Gil&) = delete;

    void release() {
        if (state_ == nullptr) state_ = PyEval_SaveThread();
    }
    void acquire() {
        if (state_ != nullptr) take_back();
    }

private:
    [[gnu::noinline]] void take_back() {
        try {
            PyEval_RestoreThread(std::exchange(state_, nullptr));
        } catch (...) {
            // At exit, Python before 3.14 ends a daemon thread here by unwinding it, which would
            // drop our references without the GIL. So it waits for the end, as later versions do.
            for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
        }
    }

    PyThreadState* state_ = nullptr;
};

// Each module calls this once, before anything else.
void import_numpy();

}  // namespace gg
