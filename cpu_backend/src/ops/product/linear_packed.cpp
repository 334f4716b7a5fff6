// linear on a packed weight: shares the product among threads. No cut changes a bit.
#include "ops/converter.h"
#include "ops/product/packed_rows.h"
#include "ops/product/weight.h"
#include "runtime/schedule.h"

namespace gg::ops {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);
constexpr int64_t kBufferColumns = 256;  // of a y that kernels can't write
constexpr int64_t kLeastRowsPerPart = 24;
// Threads share no data but x, so they repay themselves on this much less work than is usual.
constexpr double kEagerness = 4;
// Each part begins by waiting for memory, so only long ones are cut further, for balance.
constexpr double kNanosecondsPerPart = 100000;
constexpr int64_t kMostPartsPerThread = 4;
// This many rows repay a thread for expanding the whole weight, if they fit its second cache.
constexpr int64_t kLeastOwnRows = 64;
constexpr int64_t kMostOwnBytes = int64_t{1} << 20;

// y's `rows` are the ones that x holds.
void multiply(Caller& caller, const PackedRows& x, const char* bias, gg_type bias_type,
              const RowArray& y, Range rows) {
    const int64_t n = y.width();
    const double nanoseconds = x.nanoseconds(rows.count);
    const Schedule plan(caller, kEagerness * nanoseconds);
    const auto parts_each = static_cast<int64_t>(std::clamp<double>(
        nanoseconds / kNanosecondsPerPart / plan.threads, 1, kMostPartsPerThread));
    const int64_t parts = plan.threads == 1 ? 1 : plan.threads * parts_each;
    // Columns are shared out first, since then each weight is expanded once.
    int64_t across = std::min(parts, divide_up(n, kPackedColumnStep));
    const int64_t down =
        std::clamp<int64_t>(rows.count / kLeastRowsPerPart, 1, divide_up(parts, across));
    const bool buffers = !y.is_matrix();
    if (buffers) across = std::max(across, divide_up(n, kBufferColumns));

    const int64_t buffer_bytes = buffers ? rows.count * kBufferColumns * kFloatBytes : 0;
    plan.run(
        across * down, buffer_bytes + x.scratch_bytes(),
        [&](int64_t begin, int64_t end, char* scratch) {
            for (int64_t i = begin; i < end; i++) {
                const Range held = part_of(rows.count, down, i / across, x.row_step());
                const Range columns = part_of(n, across, i % across, kPackedColumnStep);
                const Range of_y = {rows.first + held.first, held.count};
                char* first = buffers ? scratch : y.row(of_y.first) + columns.first * kFloatBytes;
                const int64_t stride = buffers ? columns.count * kFloatBytes : y.stride();
                x.multiply(held, columns, {first, stride, bias, bias_type}, scratch + buffer_bytes);
                if (buffers) y.write(of_y, columns, scratch);
            }
        });
}

// With rows enough, threads take whole rows, so that no prepared x or y passes between their
// caches. Returns whether they did.
bool multiply_by_rows(Caller& caller, const PackedRows& x, const char* bias, gg_type bias_type,
                      const RowArray& y) {
    if (caller.threads == 1 || y.rows() < 2 * kLeastOwnRows || !y.is_matrix()) return false;
    const Schedule plan(caller, kEagerness * x.nanoseconds(y.rows()));
    if (plan.threads == 1 || y.rows() < plan.threads * kLeastOwnRows) return false;
    const int64_t parts = round_up(divide_up(y.rows(), 2 * kLeastOwnRows), plan.threads);
    const int64_t most = round_up(divide_up(y.rows(), parts), x.row_step());
    if (most > x.capacity() || x.own_bytes(most) > kMostOwnBytes) return false;
    plan.run(divide_up(y.rows(), most), x.own_bytes(most),
             [&](int64_t begin, int64_t end, char* scratch) {
                 for (int64_t first = begin * most; first < end * most; first += most) {
                     const Range rows = {first, std::min(most, y.rows() - first)};
                     x.multiply_own(rows, {y.row(first), y.stride(), bias, bias_type}, scratch);
                 }
             });
    return true;
}

}  // namespace

void linear_packed(Caller& caller, const View& x, const gg_packed& weight, const View& bias,
                   Output& output) {
    const View& result = make_product(x, weight.dimensions(), bias, output);
    if (result.count == 0) return;
    const DenseVector biases(caller, bias, bias.type);
    const RowArray x_rows(x, x.ndim - 1);
    const RowArray y(result, result.ndim - 1);
    PackedRows prepared(weight, x_rows);
    if (multiply_by_rows(caller, prepared, biases.data(), bias.type, y)) return;
    for (int64_t first = 0; first < y.rows(); first += prepared.capacity()) {
        const Range rows = {first, std::min(prepared.capacity(), y.rows() - first)};
        prepared.prepare(caller, rows);
        multiply(caller, prepared, biases.data(), bias.type, y, rows);
    }
}

}  // namespace gg::ops
