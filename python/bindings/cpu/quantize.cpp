// gg.cpu.quantize.
#include <cstring>

#include "cpu/run.h"

namespace gg {
namespace {

gg_type parse_format(PyObject* value) {
    Py_ssize_t length = 0;
    const char* name = PyUnicode_Check(value) ? PyUnicode_AsUTF8AndSize(value, &length) : "";
    if (name == nullptr) throw PythonError{};

    for (int slot = 0; slot < kTypeSlots; slot++) {
        const auto format = static_cast<gg_type>(slot);
        if (!is_block_type(format)) continue;
        const char* known = gg_type_name(format);
        if (PyOS_stricmp(name, known) == 0 && std::strlen(known) == static_cast<size_t>(length)) {
            return format;
        }
    }
    const Ref module(PyImport_ImportModule("gg._quantized"));
    const Ref names(PyObject_GetAttrString(module.get(), "WRITABLE_FORMATS"));
    const Ref choices(PyUnicode_Join(Ref(PyUnicode_FromString(", ")).get(), names.get()));
    fail(PyExc_ValueError, "quantize: format is %R; expected one of %U", value, choices.get());
}

constexpr Signature kQuantize = R"(quantize($module, x, /, format, *, importance=None, out=None)
--

The last axis of x in one of ggml's block formats, such as "Q4_K", as a gg.Quantized.

It searches for blocks of low squared error. `importance` has a weight for each column, which
multiplies that column's squared error. Or it is a matrix H, the mean of the outer products of a
layer's inputs, and the search is for the least e @ H @ e of each row's error e. Without a matrix,
every CPU finds the same blocks. `out` is a gg.Quantized of this format and of x's shape, or a slice
of one.

>>> q = gg.cpu.quantize(np.arange(-8, 8, 0.5, np.float32), "Q5_0")
>>> q, q.nbytes, gg.cpu.cast(q, "float32")[:3].tolist()
(Quantized(shape=(32,), format='Q5_0'), 22, [-8.0, -7.5, -7.0])
)";

Ref quantize(const Call& call) {
    const gg_type format = parse_format(call[1]);
    Operand x = input(call, "x", call[0]);
    Operand importance = input(call, "importance", call.optional(2));
    Result result(call, call.optional(3), {}, {&x, &importance});
    const bool checks_first = call.optional(3) != nullptr;  // an error leaves `out` untouched
    int64_t refused = 0;
    run(call.function, operators->quantize, x, format, importance, checks_first, refused, result);
    return result.finish();
}

constexpr Signature kFactor = R"(_factor($module, importance, tokens, /)
--

A matrix of importance, made ready for any number of matrices and formats. It takes half the memory.

`tokens` is how many inputs it is the mean of: the fewer, the less its correlations are trusted.
With 0 it is taken as exact, as `quantize` takes it.
)";

Ref factor(const Call& call) {
    const Operand moments = input(call, "importance", call[0]);
    const double tokens = number_option(call, "tokens", call[1], 0);
    Result result(call, nullptr);
    run(call.function, operators->factor_moments, moments, tokens, result);
    return result.finish();
}

constexpr Signature kQuantizeFactored =
    R"(_quantize_factored($module, x, format, factor, /, out=None, errors=None)
--

`quantize` under the matrix that `_factor` was given. `errors` gets e @ H @ e for each row.
)";

Ref quantize_factored(const Call& call) {
    const gg_type format = parse_format(call[1]);
    Operand x = input(call, "x", call[0]);
    Operand kept = input(call, "factor", call[2]);
    const Operand errors =
        call.optional(4) ? destination(call, call[4], {only(GG_TYPE_F32)}) : Operand();
    Result result(call, call.optional(3), {}, {&x, &kept});
    run(call.function, operators->quantize_factored, x, format, kept, errors, result);
    return result.finish();
}

constexpr Signature kSolveFactored = R"(_solve_factored($module, x, factor, /)
--

x times the inverse of the matrix that `_factor` was given, as it damped it.
)";

Ref solve_factored(const Call& call) {
    const Operand x = input(call, "x", call[0]);
    const Operand kept = input(call, "factor", call[1]);
    Result result(call, nullptr);
    run(call.function, operators->solve_factored, x, kept, result);
    return result.finish();
}

const Part kPart([](PyObject* module) {
    define<kQuantize, quantize>(module);
    define<kFactor, factor>(module);
    define<kQuantizeFactored, quantize_factored>(module);
    define<kSolveFactored, solve_factored>(module);
});

}  // namespace
}  // namespace gg
