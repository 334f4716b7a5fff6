// Makes a packed weight, and takes one apart again: whole, or some of its rows.
#include <atomic>
#include <cstring>
#include <utility>

#include "dispatch/dispatch.h"
#include "ops/checks.h"
#include "ops/converter.h"
#include "ops/ids.h"
#include "ops/packing/panel_layout.h"
#include "ops/product/packed_matrix.h"
#include "runtime/panel_memory.h"
#include "runtime/schedule.h"

namespace gg::ops {
namespace {

static_assert(gg_packed::kPanelRows == kPanelRows);

// A panel passes through a buffer this many values at a time. Its rows are a line further apart
// than they need be, so that they don't share a set of the cache.
constexpr int64_t kPieceValues = 512;
constexpr int64_t kBufferStride = 4 * kPieceValues + kCacheLine;
constexpr int64_t kBufferBytes = kPanelRows * kBufferStride;
constexpr int64_t kMostMappedBytes = int64_t{2} << 20;  // that a thread keeps after packing them
constexpr double kNanosecondsPerByte = 0.3;

void check_arguments(const View& weight, gg_compute compute) {
    require_type("weight", weight, kWeights);
    if (weight.ndim != 2 && weight.ndim != 3) {
        refuse(GG_ERROR_ARGUMENT, "weight has shape ", Shape(weight.value_shape()),
               ", but it must be 2-D, (n, k), or 3-D, (experts, n, k)");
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

int64_t count_panels(const gg_packed& packed) {
    return packed.k() == 0 ? 0 : packed.experts() * packed.panels_each();
}

void make_room(gg_packed& packed) {
    constexpr double kMostBytes = 0x1p60;
    const auto n = static_cast<double>(packed.n()), k = static_cast<double>(packed.k());
    if (static_cast<double>(packed.experts()) * (n + kPanelRows) * (k + kPlainBlock) * 4 >
        kMostBytes) {
        throw std::bad_alloc();
    }
    packed.panel_bytes = PanelLayout(packed.type).panel_bytes(packed.k());
    packed.bytes = count_panels(packed) * packed.panel_bytes;
    packed.panels = allocate_panels(packed.bytes);
}

// The rows that a panel holds, counted through all the experts.
Range rows_of(const gg_packed& packed, int64_t panel) {
    const int64_t each = packed.panels_each();
    const int64_t first = panel % each * kPanelRows;
    return {panel / each * packed.n() + first, std::min(kPanelRows, packed.n() - first)};
}

// Calls body(rows, values, where they lie in the panel, their bytes in each row with the padding).
template <class Body>
void for_each_piece(const gg_packed& packed, int64_t panel, Body body) {
    for (int64_t first = 0; first < packed.k(); first += kPieceValues) {
        const Range values = {first, std::min(kPieceValues, packed.k() - first)};
        body(rows_of(packed, panel), values,
             packed.panel(panel) + bytes_of(packed.type, first) * kPanelRows,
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

// For all of a weight in any layout.
void let_go_of(const View& mapped) {
    const char* ends[] = {mapped.data, mapped.data + mapped.item_size};
    for (int i = 0; i < mapped.ndim; i++) {
        ends[mapped.strides[i] < 0 ? 0 : 1] += mapped.strides[i] * (mapped.shape[i] - 1);
    }
    let_go_of_mapped(ends[0], ends[1]);
}

}  // namespace

void pack(Caller& caller, const View& weight, bool is_mapped, gg_compute compute,
          gg_packed*& packed) {
    check_arguments(weight, compute);
    // fp8's values are bf16's already, in half the bytes.
    const bool rounds = compute == GG_COMPUTE_BF16 && is_compute_type(weight.type);
    std::unique_ptr<gg_packed> made(
        new gg_packed{rounds ? GG_TYPE_BF16 : weight.type, compute, weight.ndim});
    std::copy_n(weight.value_shape().dims, weight.ndim, made->shape);
    make_room(*made);

    const RowArray rows(weight, weight.ndim - 1);
    const auto misses_bound = method_of(*made, 0).misses_bound;
    std::vector<std::atomic<bool>> misses(misses_bound && made->bytes > 0 ? made->experts() : 0);
    const Schedule plan(caller, kNanosecondsPerByte * static_cast<double>(made->bytes));
    plan.run(count_panels(*made), 2 * kBufferBytes, [&](int64_t begin, int64_t end, char* buffer) {
        const char* kept = rows.row(rows_of(*made, begin).first);
        for (int64_t panel = begin; panel < end; panel++) {
            fill_panel(rows, *made, panel, buffer);
            if (misses_bound && misses_bound(made->panel(panel), made->panel_bytes))
                misses[panel / made->panels_each()] = true;
            const char* done = rows.row(rows_of(*made, panel).end() - 1) + rows.row_bytes();
            if (is_mapped && weight.dense &&
                (done - kept >= kMostMappedBytes || panel + 1 == end)) {
                let_go_of_mapped(std::exchange(kept, done), done);
            }
        }
    });
    if (is_mapped && weight.count > 0) let_go_of(weight);
    for (size_t expert = 0; expert < misses.size(); expert++) {
        if (misses[expert]) made->in_float32.push_back(static_cast<int64_t>(expert));
    }
    packed = made.release();
}

void unpack(Caller& caller, const gg_packed& packed, char* rows) {
    const PanelLayout layout(packed.type);
    const LocalView view(rows, packed.type, {packed.experts() * packed.n(), packed.k()});
    const RowArray weight(view, 1);
    const Schedule plan(caller, kNanosecondsPerByte * static_cast<double>(packed.bytes));
    plan.run(count_panels(packed), kBufferBytes, [&](int64_t begin, int64_t end, char* buffer) {
        for (int64_t panel = begin; panel < end; panel++) {
            for_each_piece(
                packed, panel, [&](Range some, Range values, char* piece, int64_t bytes) {
                    layout.separate(piece, {0, some.count}, bytes, buffer, kBufferStride);
                    weight.write(some, weight.elements(values), buffer, kBufferStride);
                });
        }
    });
}

void get_packed_rows(Caller& caller, const gg_packed& table, const View& ids, gg_type to,
                     Output& output) {
    const View& result = make_rows(table.dimensions(), ids, to, output);
    const Ids list(ids);
    list.require_below(table.shape[0]);
    if (result.count == 0) return;
    const RowArray z(result, result.ndim - 1);
    const PanelLayout layout(table.type);
    const Converter converter(table.type, to);
    const auto copy_row = [&](int64_t expert, int64_t row, int64_t z_row, char* stored) {
        char* converted = stored + kBufferStride;
        const int64_t panel = expert * table.panels_each() + row / kPanelRows;
        for_each_piece(table, panel, [&](Range, Range values, char* piece, int64_t bytes) {
            layout.separate(piece, {row % kPanelRows, 1}, bytes, stored, 0);
            converter({stored, nullptr, converted, values.count});
            z.write({z_row, 1}, values, converted);
        });
    };
    const Schedule plan(caller, static_cast<double>(result.count));
    plan.run(ids.count, 3 * kBufferStride, [&](int64_t begin, int64_t end, char* buffers) {
        list.in_batches(begin, end, table.shape[0], [&](const int64_t* batch, Range positions) {
            for (int64_t i = 0; i < positions.count; i++) {
                if (table.ndim == 2) copy_row(0, batch[i], positions.first + i, buffers);
                for (int64_t row = 0; table.ndim == 3 && row < table.n(); row++) {
                    copy_row(batch[i], row, (positions.first + i) * table.n() + row, buffers);
                }
            }
        });
    });
}

}  // namespace gg::ops
