// Makes a packed weight, and takes one apart again.
#include <atomic>
#include <cstring>

#include "dispatch/dispatch.h"
#include "ops/checks.h"
#include "ops/converter.h"
#include "ops/packing/panel_layout.h"
#include "ops/product/packed_rows.h"
#include "runtime/panel_memory.h"
#include "runtime/schedule.h"

namespace gg::ops {
namespace {

// A panel passes through a buffer this many values at a time. Its rows are a line further apart
// than they need be, so that they don't share a set of the cache.
constexpr int64_t kPieceValues = 512;
constexpr int64_t kBufferStride = 4 * kPieceValues + kCacheLine;
constexpr int64_t kBufferBytes = kPanelRows * kBufferStride;
constexpr double kNanosecondsPerByte = 0.3;

void check_arguments(const View& weight, gg_compute compute) {
    require_type("weight", weight, kWeights);
    if (weight.ndim != 2) {
        refuse(GG_ERROR_ARGUMENT, "weight has shape ", Shape(weight.value_shape()),
               ", but it must be 2-D: (n, k)");
    }
    if (active_kernels().packed_float32.method(weight.type) == nullptr) {
        refuse(GG_ERROR_TYPE, "weight is ", weight.type,
               ", which has no packed form. linear takes it as it is");
    }
    if (compute == GG_COMPUTE_INT8 && !is_block_type(weight.type)) {
        refuse(GG_ERROR_TYPE, "weight is ", weight.type,
               R"(, but compute="int8" takes a gg.Quantized. Make one with )"
               R"(gg.cpu.quantize(weight, "Q8_0"))");
    }
    if (compute == GG_COMPUTE_BF16 && is_block_type(weight.type)) {
        refuse(GG_ERROR_TYPE, "weight is ", weight.type,
               R"(, but compute="bf16" takes a float array. Pass compute="int8" or "float32")");
    }
}

void make_room(gg_packed& packed) {
    constexpr double kMostBytes = 0x1p60;
    const int64_t n = packed.shape[0], k = packed.shape[1];
    if ((static_cast<double>(n) + kPanelRows) * (static_cast<double>(k) + kPlainBlock) * 4 >
        kMostBytes) {
        throw std::bad_alloc();
    }
    packed.panel_bytes = PanelLayout(packed.type).panel_bytes(k);
    packed.bytes = divide_up(n, kPanelRows) * packed.panel_bytes;
    packed.panels = allocate_panels(packed.bytes);
}

// Calls body(rows, values, where they lie in the panel, their bytes in each row with the padding).
template <class Body>
void for_each_piece(const gg_packed& packed, int64_t panel, Body body) {
    const int64_t n = packed.shape[0], k = packed.shape[1];
    const Range rows = {panel * kPanelRows, std::min(kPanelRows, n - panel * kPanelRows)};
    for (int64_t first = 0; first < k; first += kPieceValues) {
        const Range values = {first, std::min(kPieceValues, k - first)};
        const int64_t offset =
            panel * packed.panel_bytes + bytes_of(packed.type, first) * kPanelRows;
        body(rows, values, packed.panels.get() + offset,
             bytes_of(packed.type, round_up(values.count, kPlainBlock)));
    }
}

void fill_panel(const RowArray& weight, const gg_packed& packed, int64_t panel, char* buffer) {
    const PanelLayout layout(packed.type);
    const gg_type source = weight.view().type;
    for_each_piece(packed, panel, [&](Range rows, Range values, char* piece, int64_t bytes) {
        if (rows.count < kPanelRows || values.count % kPlainBlock != 0) {
            for (int64_t r = 0; r < kPanelRows; r++) memset(buffer + r * kBufferStride, 0, bytes);
        }
        char* unrounded = source == packed.type ? buffer : buffer + kBufferBytes;
        weight.read(rows, weight.elements(values), unrounded, kBufferStride);
        if (source != packed.type) {
            Converter(source, packed.type)({unrounded, nullptr, buffer, values.count, rows.count,
                                            kBufferStride, 0, kBufferStride});
        }
        layout.interleave(buffer, kBufferStride, bytes, piece);
    });
}

}  // namespace

void pack(Caller& caller, const View& weight, gg_compute compute, gg_packed*& packed) {
    check_arguments(weight, compute);
    // fp8's values are bf16's already, in half the bytes.
    const bool rounds = compute == GG_COMPUTE_BF16 && is_compute_type(weight.type);
    std::unique_ptr<gg_packed> made(new gg_packed{
        rounds ? GG_TYPE_BF16 : weight.type, compute, {weight.shape[0], weight.width()}});
    make_room(*made);

    const RowArray rows(weight, 1);
    const auto misses_bound = method_of(*made).misses_bound;
    std::atomic<bool> needs_float32{false};
    const Schedule plan(caller, kNanosecondsPerByte * static_cast<double>(made->bytes));
    const int64_t panels = made->bytes > 0 ? made->bytes / made->panel_bytes : 0;
    plan.run(panels, 2 * kBufferBytes, [&](int64_t begin, int64_t end, char* buffer) {
        for (int64_t panel = begin; panel < end; panel++) {
            fill_panel(rows, *made, panel, buffer);
            const char* filled = made->panels.get() + panel * made->panel_bytes;
            if (misses_bound && misses_bound(filled, made->panel_bytes)) needs_float32 = true;
        }
    });
    made->needs_float32 = needs_float32;
    packed = made.release();
}

void unpack(Caller& caller, const gg_packed& packed, char* rows) {
    const PanelLayout layout(packed.type);
    const LocalView view(rows, packed.type, {packed.shape[0], packed.shape[1]});
    const RowArray weight(view, 1);
    const Schedule plan(caller, kNanosecondsPerByte * static_cast<double>(packed.bytes));
    const int64_t panels = packed.bytes > 0 ? packed.bytes / packed.panel_bytes : 0;
    plan.run(panels, kBufferBytes, [&](int64_t begin, int64_t end, char* buffer) {
        for (int64_t panel = begin; panel < end; panel++) {
            for_each_piece(packed, panel,
                           [&](Range some, Range values, char* piece, int64_t bytes) {
                               layout.separate(piece, bytes, buffer, kBufferStride);
                               weight.write(some, weight.elements(values), buffer, kBufferStride);
                           });
        }
    });
}

}  // namespace gg::ops
