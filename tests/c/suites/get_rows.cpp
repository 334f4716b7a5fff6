// get_rows against base, for every pair of types.
#include <cinttypes>

#include "suites/suites.h"
#include "support/float_modes.h"
#include "support/guarded_buffer.h"
#include "support/inputs.h"
#include "support/mapping.h"

namespace gg::test {
namespace {

void test_lookup(gg_type from, gg_type to, int64_t row_blocks, Edge edge, Random& random) {
    const Case scope(pair_name(from, to) + text(", rows of %" PRId64, row_blocks));
    constexpr int64_t kRows = 5;
    const std::vector<int64_t> ids = {4, 0, 2, 2, 3, 0, 4};
    const Array dense = pick(cast_inputs(from, to), kRows * row_blocks, random);
    const Batch batch{
        dense, Array(),
        Expected::rounded(dense, to, is_block(from) ? NanBits::kAny : NanBits::kPromised)};
    const int64_t cols = dense.values() / kRows, used = row_blocks * dense.width();
    const int64_t row_bytes = used + random.below(4), dst_bytes = cols * gg_type_block_bytes(to);

    std::vector<char> padded((kRows - 1) * row_bytes + used);
    for (int64_t row = 0; row < kRows; ++row) {
        std::memcpy(&padded[row * row_bytes], dense.data(row * row_blocks), used);
    }
    const GuardedCopy table(padded, edge), guarded_ids(ids, edge);
    const GuardedCopy dst(std::vector<char>(ids.size() * dst_bytes), edge, random.below(2));
    const auto call = [&] {
        GG_EXPECT(gg_cpu_get_rows(table.data(), from, kRows, cols, row_bytes,
                                  (const int64_t*)guarded_ids.data(), dst.data(), to,
                                  int64_t(ids.size())) == GG_OK);
    };
    const auto check = [&] {
        for (size_t i = 0; i < ids.size(); ++i) {
            check_output(batch, dst.data() + i * dst_bytes, ids[i] * cols, cols);
        }
    };
    call();
    check();
    if (!quick_run) in_each_float_mode(call, check);
}

void test_lookups(gg_type from, gg_type to) {
    Random random(7);
    const int64_t longest = is_block(from) ? 2 : longest_short_row();
    for (const Edge edge : kEdges) test_lookup(from, to, 1 + random.below(longest), edge, random);
    if (quick_run) return;
    test_lookup(from, to, 1, Edge::kBack, random);
    test_lookup(from, to, 9000 / gg_type_block_values(from), Edge::kBack, random);
}

void test_only_wanted_rows_are_read() {
    const Case scope("rows 0 and 2 lie in guard pages");
    const GuardedBuffer page(1);
    const int64_t row_bytes = page.end() - page.begin(), ids[] = {1, 1};
    std::memset(page.begin(), 0x3C, row_bytes);
    Array dst(GG_TYPE_F32, row_bytes);
    GG_EXPECT(gg_cpu_get_rows(page.begin() - row_bytes, GG_TYPE_F16, 3, row_bytes / 2, row_bytes,
                              ids, dst.data(), GG_TYPE_F32, 2) == GG_OK);
    GG_EXPECT(dst.value(dst.size() - 1) == format_of(GG_TYPE_F16).decode(0x3C3C));
}

void test_lookup_statuses() {
    const float table[3][32] = {};
    float dst[2][32] = {{7}};
    const gg_type f32 = GG_TYPE_F32;
    for (const int64_t bad : {int64_t{3}, int64_t{-1}, INT64_MAX, INT64_MIN, int64_t{1} << 32}) {
        const int64_t ids[] = {0, bad};
        GG_EXPECT(gg_cpu_get_rows(table, f32, 3, 32, 128, ids, dst, f32, 2) == GG_ERROR_INDEX);
    }
    const int64_t ids[] = {0, 2};
    for (const gg_type bad : kUnknownTypeList) {
        GG_EXPECT(gg_cpu_get_rows(table, bad, 3, 32, 128, ids, dst, f32, 2) == GG_ERROR_TYPE);
        GG_EXPECT(gg_cpu_get_rows(table, f32, 3, 32, 128, ids, dst, bad, 2) == GG_ERROR_TYPE);
    }
    const gg_type block = GG_TYPE_Q8_0;
    GG_EXPECT(gg_cpu_get_rows(table, f32, 3, 32, 128, ids, dst, block, 2) == GG_ERROR_TYPE);
    GG_EXPECT(gg_cpu_get_rows(table, block, 3, 31, 128, ids, dst, f32, 2) == GG_ERROR_ARGUMENT);
    GG_EXPECT(gg_cpu_get_rows(nullptr, f32, 3, 32, 128, ids, dst, f32, 2) == GG_ERROR_ARGUMENT);
    GG_EXPECT(gg_cpu_get_rows(table, f32, 3, 32, 128, nullptr, dst, f32, 2) == GG_ERROR_ARGUMENT);
    GG_EXPECT(gg_cpu_get_rows(table, f32, 3, 32, 128, ids, nullptr, f32, 2) == GG_ERROR_ARGUMENT);
    for (const int64_t none : {0, -1}) {
        GG_EXPECT(gg_cpu_get_rows(table, f32, 3, 32, 128, ids, dst, f32, none) == GG_OK);
        GG_EXPECT(gg_cpu_get_rows(table, f32, 3, none, 128, ids, dst, f32, 2) == GG_OK);
    }
    GG_EXPECT(dst[0][0] == 7);
}

}  // namespace

void test_get_rows() {
    for (const gg_type to : kFloatTypeList) {
        for (const gg_type from : kFloatTypeList) test_lookups(from, to);
        for (const gg_type from : kBlockTypeList) test_lookups(from, to);
    }
    test_only_wanted_rows_are_read();
    test_lookup_statuses();
}

}  // namespace gg::test
