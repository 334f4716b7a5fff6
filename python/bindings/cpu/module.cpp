// gg.cpu, and its settings.
#include <pybind11/pybind11.h>

#include <string>

#include "cpu/result_memory.h"
#include "cpu/run.h"

namespace py = pybind11;

namespace gg {
namespace {

py::list available_isas() {
    py::list names;
    for (int64_t i = 0; gg_cpu_available_isa(i) != nullptr; i++) {
        names.append(gg_cpu_available_isa(i));
    }
    return names;
}

void choose_isa(const char* source, const py::object& name) {
    const py::list choices = available_isas();
    if (!py::isinstance<py::str>(name) || !choices.contains(name)) {
        throw py::value_error(py::str("{} is {!a}, but this CPU runs {}")
                                  .format(source, name, py::str(", ").attr("join")(choices)));
    }
    gg_cpu_set_isa(name.cast<std::string>().c_str());
}

ops::Machine machine() {
    ops::Machine found;
    run("gg.cpu", operators->describe_machine, found);
    return found;
}

py::list features() {
    py::list names;
    for (const char* name : machine().features) names.append(name);
    return names;
}

void release_memory() {
    release_kept_memory();
    run("release_memory", operators->release_scratch);
}

py::module_ thread_rules() { return py::module_::import("gg._thread_count"); }

// An error here becomes an ImportError.
void apply_environment() {
    const py::object environment = py::module_::import("os").attr("environ");
    try {
        run("gg.cpu", operators->check_feature_setting);
    } catch (const PythonError&) {
        throw py::import_error(py::str(py::error_already_set().value()));
    }
    try {
        const py::object isa = environment.attr("get")("GG_ISA");
        if (py::bool_(isa)) choose_isa("GG_ISA", isa);
        const py::object cpus = thread_rules().attr("usable_cores")();
        thread_count = thread_rules().attr("default_thread_count")(environment, cpus).cast<int>();
    } catch (const py::error_already_set& error) {
        if (!error.matches(PyExc_ValueError)) throw;
        throw py::import_error(py::str(error.value()));
    }
}

void define_settings(py::module_& module) {
    py::options options;
    options.disable_function_signatures();  // ours are in the form that `inspect` reads

    module.def("isa", gg_cpu_isa, R"(isa()
--

The name of the instruction set in use.

>>> gg.cpu.isa() in gg.cpu.available_isas()
True
)");
    module.def("available_isas", available_isas, R"(available_isas()
--

The instruction sets that this CPU and OS can run, best first.

>>> gg.cpu.available_isas()[-1]
'scalar'
)");
    module.def(
        "set_isa", [](const py::object& name) { choose_isa("set_isa: name", name); },
        py::arg("name"), R"(set_isa(name)
--

Use one of available_isas() in the whole process. GG_ISA sets the start value.

>>> gg.cpu.set_isa(gg.cpu.isa())
)");
    module.def("features", features, R"(features()
--

The optional instructions that are in use within isa(). GG_DISABLE_FEATURES switches some off.

>>> set(gg.cpu.features()) <= {"avx_vnni", "avx512_vnni", "avx512_bf16", "dotprod"}
True
)");
    module.def("num_threads", [] { return thread_count; }, R"(num_threads()
--

The most threads that a large call uses, the caller's included.

>>> gg.cpu.num_threads() >= 1
True
)");
    module.def(
        "set_num_threads",
        [](const py::object& n) { thread_count = thread_rules().attr("checked")(n).cast<int>(); },
        py::arg("n"), R"(set_num_threads(n)
--

Let large calls use up to n threads. GG_NUM_THREADS sets the start value. Results don't change.

>>> gg.cpu.set_num_threads(gg.cpu.num_threads())
)");
    module.def("release_memory", release_memory, R"(release_memory()
--

Give back what is kept for reuse: up to 240 MiB of freed results, and 1 MiB of scratch a thread.

>>> gg.cpu.release_memory()
)");
    module.def("_kept_bytes", kept_bytes, "_kept_bytes()\n--\n\n");
    module.def(
        "_last_cache_bytes", [] { return machine().last_cache_bytes; },
        "_last_cache_bytes()\n--\n\n");
    module.def("_lanes", [] { return machine().lanes; }, "_lanes()\n--\n\n");
}

}  // namespace

void raise_refusal(const char* function, gg_status status, const std::string& message) {
    if (status == GG_ERROR_MEMORY) fail(PyExc_MemoryError, "%s: no memory for scratch", function);
    PyObject* type = status == GG_ERROR_TYPE       ? PyExc_TypeError
                     : status == GG_ERROR_INDEX    ? PyExc_IndexError
                     : status == GG_ERROR_OVERFLOW ? PyExc_OverflowError
                                                   : PyExc_ValueError;
    fail(type, "%s: %s", function, message.c_str());
}

}  // namespace gg

PYBIND11_MODULE(cpu, module) {
    module.doc() = "Casts, activations and layers on the best SIMD instructions of this CPU.";
    gg::operators = gg_cpu_internal_operators();
    gg::apply_environment();
    try {
        gg::import_numpy();
        for (const gg::Part* part = gg::Part::first; part; part = part->next)
            part->define(module.ptr());
    } catch (const gg::PythonError&) {
        throw py::error_already_set();
    }
    gg::define_settings(module);
}
