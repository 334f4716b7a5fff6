// top_k: each row passes through a shortlist.
#include <cstring>

#include "kernels/reduce/table.h"
#include "ops/arithmetic_kinds.h"
#include "ops/checks.h"
#include "ops/converter.h"
#include "ops/search.h"
#include "ops/search/shortlist.h"
#include "runtime/schedule.h"

namespace gg::ops {
namespace {

constexpr int64_t kPiece = 4096;
constexpr int64_t kPieceBytes = kPiece * sizeof(float);
constexpr int64_t kWatchedValues = 64 * kPiece;  // between looks for an interruption

// How many groups floor_of deals a row out to, or 0 if that doesn't pay.
int64_t groups_for(const RowArray& x, int64_t k) {
    constexpr int64_t kLeastGroupSize = 4;
    if (!x.has_dense_rows() || k > x.width() / 16) return 0;
    const int64_t groups = round_up(3 * k, 128);
    return x.width() / groups >= kLeastGroupSize ? groups : 0;
}
constexpr int64_t kGroupBytes = sizeof(double) + sizeof(float);

// A number that at least k values exceed and, in nearly any order, not many more; or NaN. It lies
// just under the k-th largest of the groups' maximums, which one pass finds without a branch.
float floor_of(const RowArray& x, int64_t row, int64_t k, int64_t groups, char* scratch) {
    if (groups == 0) return NAN;
    auto* ranks = reinterpret_cast<double*>(scratch);
    auto* maximums = reinterpret_cast<float*>(ranks + groups);
    std::fill_n(ranks, groups, double{INT32_MIN});
    active_kernels().reduce.maximum.across[x.view().type]({x.row(row), groups * x.view().item_size,
                                                           x.width() / groups, groups, ranks, 1,
                                                           reinterpret_cast<char*>(maximums)});
    for (int64_t i = 0; i < groups; i++) {
        const uint32_t bits = bits_of_rank(static_cast<int32_t>(ranks[i]));
        std::memcpy(maximums + i, &bits, sizeof bits);
        if (std::isnan(maximums[i])) maximums[i] = -INFINITY;
    }
    std::nth_element(maximums, maximums + groups - k, maximums + groups);
    const float reached = maximums[groups - k];
    return reached == -INFINITY ? NAN : std::nextafter(reached, -INFINITY);
}

void sift_row(Caller& caller, const RowArray& x, int64_t row, float floor, Shortlist& best,
              char* buffer) {
    const bool in_place = x.view().type == GG_TYPE_F32 && x.has_dense_rows() &&
                          reinterpret_cast<uintptr_t>(x.row(row)) % alignof(float) == 0;
    const SieveKernel next = active_kernels().search.by_product;
    for (int64_t first = 0; first < x.width(); first += kPiece) {
        if (first % kWatchedValues == kWatchedValues - kPiece && caller.interrupted()) return;
        const Range piece = {first, std::min(kPiece, x.width() - first)};
        if (!in_place) read_as_float32(x, {row, 1}, piece, buffer, kPieceBytes);
        const auto* scores = in_place ? reinterpret_cast<const float*>(x.row(row)) + first
                                      : reinterpret_cast<const float*>(buffer);
        best.sift(
            next, {scores, nullptr, piece.count, 0, 0},
            [=](float bar) { return bar > floor || std::isnan(floor) ? bar : floor; },
            [&](int64_t i) { best.offer(scores[i], first + i); });
    }
}

// Values are copied from x, so that each keeps its bits.
void write_row(const Shortlist& best, const View& x, const char* row, char* values, char* indices) {
    for (const Shortlist::Entry& entry : best) {
        const char* value = row + entry.id * x.strides[x.ndim - 1];
        values = x.swapped ? std::reverse_copy(value, value + x.item_size, values)
                           : std::copy_n(value, x.item_size, values);
        std::memcpy(indices, &entry.id, sizeof entry.id);
        indices += sizeof entry.id;
    }
}

}  // namespace

void top_k(Caller& caller, const View& x, int64_t k, Output& values, Output& indices) {
    require_type("x", x, kWidenable);
    require_rows("x", x);
    k = checked_k(k, x.width());
    OwnedShape shape(x.dimensions().without_last());
    shape.append(k);
    const RowArray value_rows(values.make(x.type, shape), x.ndim - 1);
    const RowArray index_rows(indices.make(kIndexType, shape), x.ndim - 1);
    if (k == 0) return;

    const RowArray rows(x, x.ndim - 1);
    const double each_row = 0.08 * static_cast<double>(x.width()) + 100 * static_cast<double>(k);
    const Schedule plan(caller, each_row * static_cast<double>(rows.rows()));
    const int64_t list_bytes = Shortlist::bytes(k, x.width());
    const int64_t groups = groups_for(rows, k);
    const int64_t bytes = list_bytes + std::max(kPieceBytes, groups * kGroupBytes);
    plan.run(rows.rows(), bytes, [&](int64_t begin, int64_t end, char* scratch) {
        for (int64_t row = begin; row < end; row++) {
            Shortlist best(scratch, k, x.width());
            const float floor = floor_of(rows, row, k, groups, scratch + list_bytes);
            sift_row(caller, rows, row, floor, best, scratch + list_bytes);
            best.sort();
            write_row(best, x, rows.row(row), value_rows.row(row), index_rows.row(row));
        }
    });
}

}  // namespace gg::ops
