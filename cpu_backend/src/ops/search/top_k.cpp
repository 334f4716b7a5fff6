// top_k: each row passes through a shortlist.
#include <cstring>
#include <functional>

#include "kernels/reduce/table.h"
#include "ops/arithmetic_kinds.h"
#include "ops/checks.h"
#include "ops/converter.h"
#include "ops/search.h"
#include "ops/search/order.h"
#include "ops/search/shortlist.h"
#include "runtime/schedule.h"

namespace gg::ops {
namespace {

constexpr int64_t kPiece = 4096;
constexpr int64_t kPieceBytes = kPiece * sizeof(float);
constexpr int64_t kMostSpareBytes = int64_t{8} << 20;
constexpr int64_t kCrowded = 64;                 // more than one value in this many is wanted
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
    order(maximums, maximums + groups, maximums + k - 1, maximums + k, std::greater<>());
    const float reached = maximums[k - 1];
    return reached == -INFINITY ? NAN : std::nextafter(reached, -INFINITY);
}

// Where many scores clear the bar, a bit for each beats a sieve that stops at each.
void offer_all_above(float bar, const float* scores, Range ids, Shortlist& best,
                     uint8_t* __restrict flags) {
    constexpr uint64_t kGatherBits =
        __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? 0x8040201008040201 : 0x0102040810204080;
    for (int64_t i = 0; i < ids.count; i++) flags[i] = scores[i] > bar;
    std::fill(flags + ids.count, flags + round_up(ids.count, 64), 0);
    for (int64_t first = 0; first < ids.count; first += 64) {
        uint64_t found = 0;
        for (int i = 0; i < 64; i += 8) {
            uint64_t eight = 0;
            std::memcpy(&eight, flags + first + i, sizeof eight);
            found |= eight * kGatherBits >> 56 << i;
        }
        for (; found != 0; found &= found - 1) {
            const int64_t i = first + __builtin_ctzll(found);
            best.offer(scores[i], ids.first + i);
        }
    }
}

void sift_row(Caller& caller, const RowArray& x, int64_t row, int64_t k, float floor,
              Shortlist& best, char* buffer) {
    const bool in_place = x.view().type == GG_TYPE_F32 && x.has_dense_rows() &&
                          reinterpret_cast<uintptr_t>(x.row(row)) % alignof(float) == 0;
    const SieveKernel next = active_kernels().search.by_product;
    const auto aim = [=](float bar) { return bar > floor || std::isnan(floor) ? bar : floor; };
    for (int64_t first = 0; first < x.width(); first += kPiece) {
        if (first % kWatchedValues == kWatchedValues - kPiece && caller.interrupted()) return;
        const Range piece = {first, std::min(kPiece, x.width() - first)};
        if (!in_place) read_as_float32(x, {row, 1}, piece, buffer, kPieceBytes);
        const auto* scores = in_place ? reinterpret_cast<const float*>(x.row(row)) + first
                                      : reinterpret_cast<const float*>(buffer);
        if (k > x.width() / kCrowded && !std::isnan(aim(best.bar()))) {
            offer_all_above(aim(best.bar()), scores, piece, best,
                            reinterpret_cast<uint8_t*>(buffer + kPieceBytes));
        } else {
            best.sift(next, {scores, nullptr, piece.count, 0, 0}, aim,
                      [&](int64_t i) { best.offer(scores[i], first + i); });
        }
    }
}

// Values are copied from x, so that each keeps its bits.
void write_row(const Shortlist& best, const View& x, const char* row, char* values, char* indices) {
    for (const Shortlist::Entry& entry : best) {
        const char* value = row + entry.id * x.strides[x.ndim - 1];
        if (x.swapped || x.item_size != sizeof(float)) {
            for (int64_t i = 0; i < x.item_size; i++)
                values[i] = value[x.swapped ? x.item_size - 1 - i : i];
        } else {
            std::memcpy(values, value, sizeof(float));
        }
        values += x.item_size;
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
    const bool has_spare = list_bytes <= kMostSpareBytes;
    const int64_t bytes = list_bytes + std::max({kPieceBytes + kPiece, groups * kGroupBytes,
                                                 has_spare ? list_bytes : 0});
    plan.run(rows.rows(), bytes, [&](int64_t begin, int64_t end, char* scratch) {
        for (int64_t row = begin; row < end; row++) {
            Shortlist best(scratch, k, x.width());
            const float floor = floor_of(rows, row, k, groups, scratch + list_bytes);
            sift_row(caller, rows, row, k, floor, best, scratch + list_bytes);
            best.sort(has_spare ? scratch + list_bytes : nullptr);
            write_row(best, x, rows.row(row), value_rows.row(row), index_rows.row(row));
        }
    });
}

}  // namespace gg::ops
