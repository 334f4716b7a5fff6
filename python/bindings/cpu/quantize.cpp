// gg.cpu.quantize.
#include <cstring>

#include "cpu/run.h"

namespace gg {
namespace {

gg_type parse_format(PyObject* value) {
    Py_ssize_t length = 0;
    const char* name = PyUnicode_Check(value) ? PyUnicode_AsUTF8AndSize(value, &length) : "";
    if (name == nullptr) throw PythonError{};
    std::string choices;
    for (int slot = 0; slot < kTypeSlots; slot++) {
        const auto format = static_cast<gg_type>(slot);
        if (!is_block_type(format)) continue;
        const char* known = gg_type_name(format);
        if (PyOS_stricmp(name, known) == 0 && std::strlen(known) == static_cast<size_t>(length)) {
            return format;
        }
        choices.append(choices.empty() ? "" : ", ").append(known);
    }
    fail(PyExc_ValueError, "quantize: format is %R; expected one of %s", value, choices.c_str());
}

constexpr Signature kQuantize = R"(quantize($module, x, /, format, *, importance=None, out=None)
--

The last axis of x in one of ggml's block formats, such as "Q4_K", as a gg.Quantized.

It searches for blocks of low squared error, and finds the same ones on every CPU. `importance` has
a weight for each column, which multiplies that column's squared error. `out` is a
gg.Quantized of this format and of x's shape, or a slice of one.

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

const Part kPart([](PyObject* module) { define<kQuantize, quantize>(module); });

}  // namespace
}  // namespace gg
