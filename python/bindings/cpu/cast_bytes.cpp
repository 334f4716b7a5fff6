// The cast that gg.checkpoint streams files through: raw buffers, and a count of what was lost.
#include <cmath>

#include "cpu/functions.h"
#include "dispatch/dispatch.h"
#include "dtypes.h"
#include "engine.h"
#include "fastcall.h"
#include "ops/converter.h"

namespace gg {
namespace {

class HeldBuffer {
public:
    HeldBuffer(PyObject* object, int flags) {
        if (PyObject_GetBuffer(object, &buffer_, flags) < 0) throw PythonError{};
    }
    ~HeldBuffer() { PyBuffer_Release(&buffer_); }
    HeldBuffer(const HeldBuffer&) = delete;
    HeldBuffer& operator=(const HeldBuffer&) = delete;

    char* data() const { return static_cast<char*>(buffer_.buf); }
    int64_t size() const { return buffer_.len; }

private:
    Py_buffer buffer_ = {};
};

// float64 doesn't fit the kernels' lanes, and is rare in model files.
void count_double_loss(const Rows& piece, gg_type to, const Converter& converter, Loss& loss) {
    for (int64_t i = 0; i < piece.n; i++) {
        const char* src = piece.x + i * sizeof(double);
        const double after = value_at(piece.z, to, i);
        const double error = std::fabs(value_at(src, GG_TYPE_F64, 0) - after);
        if (!(error > 0)) continue;
        const bool overflowed = converter.first_overflow(src, 1) == 0;
        loss.changed++;
        loss.flushed += after == 0 ? 1 : 0;
        loss.overflowed += overflowed ? 1 : 0;
        if (!overflowed) loss.largest_error = std::max(loss.largest_error, error);
    }
}

constexpr Signature kCastBytes = {
    "_cast_bytes",
    {"src", "src_dtype", "dst", "dst_dtype", "saturate"},
    5,
    5,
    5,
    R"(_cast_bytes($module, src, src_dtype, dst, dst_dtype, saturate, /)
--

Cast between raw buffers. Return the counts changed, flushed and overflowed, and the largest error.
)"};

Ref cast_bytes(const Call& call) {
    const HeldBuffer src(call[0], PyBUF_SIMPLE);
    const HeldBuffer dst(call[2], PyBUF_WRITABLE);
    const gg_type from = parse_dtype(call.function, call[1]).type;
    const gg_type to = parse_dtype(call.function, call[3]).type;
    const int64_t n = src.size() / gg_type_block_bytes(from);
    if (!(is_compute_type(from) || from == GG_TYPE_F64) || !is_compute_type(to) ||
        src.size() != bytes_of(from, n) || dst.size() != bytes_of(to, n)) {
        fail(PyExc_ValueError, "_cast_bytes: src and dst don't agree in type or size");
    }
    const CastKernels& kernels = active_kernels().cast;
    const Converter converter(kernels, from, to, call[4] == Py_True);
    Loss loss;
    execute({1, false, false}, 1, [&](int64_t, int64_t, int) {
        constexpr int64_t kPiece = 4096;  // is still in the first cache when it is counted
        for (int64_t i = 0; i < n; i += kPiece) {
            const Rows piece = {src.data() + bytes_of(from, i), nullptr,
                                dst.data() + bytes_of(to, i), std::min(kPiece, n - i)};
            converter(piece);
            if (from == GG_TYPE_F64) {
                count_double_loss(piece, to, converter, loss);
            } else {
                kernels.count_loss[from][to](piece.x, piece.z, piece.n, loss);
            }
        }
    });
    return Ref(Py_BuildValue("LLLd", static_cast<long long>(loss.changed),
                             static_cast<long long>(loss.flushed),
                             static_cast<long long>(loss.overflowed), loss.largest_error));
}

}  // namespace

void define_cast_bytes(PyObject* module) { define<kCastBytes, cast_bytes>(module); }

}  // namespace gg
