// Finding the first overflow, refusing to cast it, and counting what a cast lost.
#include <cinttypes>
#include <cmath>

#include "suites/suites.h"
#include "support/expected.h"
#include "support/float_modes.h"
#include "support/guarded_buffer.h"
#include "support/inputs.h"

namespace gg::test {
namespace {

struct SortedInputs {
    Array fitting, overflowing;
};

// The special values, those close to the target's largest, and a sample of the rest.
Array thin_out(const Array& inputs, gg_type to) {
    const Format& source = format_of(inputs.type());
    const double largest = format_of(to).largest_value();
    const uint64_t low = source.encode(0.99 * largest), high = source.encode(1.1 * largest);
    Array kept(inputs.type());
    for (int64_t i = 0; i < inputs.size(); ++i) {
        const uint64_t magnitude = inputs.code(i) & ~source.sign();
        if (i < kSpecialValues || i % 61 == 0 || (magnitude >= low && magnitude <= high))
            kept.append(inputs, i, 1);
    }
    return kept;
}

// A value overflows exactly where base's two modes differ.
SortedInputs sort_by_overflow(gg_type from, gg_type to) {
    const Array& all = cast_inputs(from, to);
    const Array src = quick_run && !is_block(from) ? thin_out(all, to) : all;
    const Array ieee = base_cast(src, to), saturated = base_cast(src, to, GG_OVERFLOW_SATURATE);
    const int64_t values = gg_type_block_values(from);
    SortedInputs sorted{Array(from), Array(from)};
    for (int64_t i = 0; i < src.size(); ++i) {
        const bool differ =
            std::memcmp(ieee.data(i * values), saturated.data(i * values), values * ieee.width());
        (differ ? sorted.overflowing : sorted.fitting).append(src, i, 1);
    }
    return sorted;
}

// Copies `count` elements to where they touch a guard page, or lie at any offset.
char* place(const GuardedBuffer& buffer, const Array& array, int64_t count, Random& random) {
    const int64_t bytes = count * array.width(), choice = random.below(3);
    char* const at = choice == 0   ? buffer.begin()
                     : choice == 1 ? buffer.end() - bytes
                                   : buffer.begin() + random.below(64);
    std::memcpy(at, array.data(), bytes);
    return at;
}

void test_first_overflow(gg_type from, gg_type to, const SortedInputs& inputs) {
    const auto find = kernels().cast.first_overflow[from][to];
    const Array &fitting = inputs.fitting, &overflowing = inputs.overflowing;
    if (!find) return GG_EXPECT(overflowing.size() == 0);
    GG_EXPECT(find(fitting.data(), fitting.size()) == fitting.size());
    for (int64_t i = 0; i < overflowing.size(); ++i) {
        if (find(overflowing.data(i), 1) != 0) fail(text("misses %" PRIX64, overflowing.code(i)));
    }

    static const GuardedBuffer buffer(1 << 15);
    Random random(4);
    const Array row = pick(fitting, 3000, random);
    const auto check = [&](int64_t n, int64_t position) {
        const Case scope([=] { return text("at %" PRId64 " of %" PRId64, position, n); });
        char* const src = place(buffer, row, n, random);
        for (int64_t i = position; i < n; i += 1 + random.below(n)) {
            const char* value = overflowing.data(pick_index(overflowing.size(), random));
            std::memcpy(src + i * row.width(), value, row.width());
        }
        GG_EXPECT(find(src, n) == position);
    };
    for (int64_t n = 0; n <= longest_short_row(); ++n) {
        check(n, n);
        if (overflowing.size() == 0) continue;
        for (int64_t position = 0; position < n; position += quick_run ? 1 + random.below(n) : 1) {
            check(n, n - 1 - position);
        }
    }
    for (int turn = 0; turn < 8 && overflowing.size() > 0; ++turn) check(3000, random.below(3000));
}

void test_raise(gg_type from, gg_type to, const SortedInputs& inputs, decltype(&gg_cast) cast) {
    Random random(5);
    const auto& [fitting, overflowing] = inputs;
    Array src = pick(fitting, 2048 / gg_type_block_values(from) + 1, random);
    const Expected expected =
        Expected::rounded(src, to, is_block(from) ? NanBits::kAny : NanBits::kPromised);
    Array dst(to, src.values());
    gg_status status = GG_OK;
    const auto call = [&] {
        status = cast(src.data(), from, dst.data(), to, GG_OVERFLOW_RAISE, src.values());
    };
    call();
    GG_EXPECT(status == GG_OK && expected.mismatch(dst.data(), 0, dst.size()) < 0);
    if (overflowing.size() == 0) return;

    src.append(overflowing, 0, 1);
    const Expected zeros(Array(to, src.values()));
    dst = zeros.values();
    const auto check = [&] {
        GG_EXPECT(status == GG_ERROR_OVERFLOW && zeros.mismatch(dst.data(), 0, dst.size()) < 0);
    };
    call();
    check();
    if (!quick_run) in_each_float_mode(call, check);
}

void add_loss(Loss& loss, const Array& src, const Array& dst, int64_t index) {
    const double before = src.value(index), after = dst.value(index);
    if (std::isnan(before) || before == after) return;
    ++loss.changed;
    loss.flushed += after == 0;
    if (format_of(dst.type()).overflows(before)) {
        ++loss.overflowed;
    } else {
        loss.largest_error = std::max(loss.largest_error, std::fabs(after - before));
    }
}

void test_count_loss(gg_type from, gg_type to, gg_overflow mode) {
    static const GuardedBuffer src_buffer(1 << 15), dst_buffer(1 << 15);
    const Case scope("count_loss of " + pair_name(from, to));
    Random random(6);
    const Array src = pick(cast_inputs(from, to), 5000, random);
    const Array dst = base_cast(src, to, mode);
    const Loss earlier{3, 2, 1, 0x1p-140};
    Loss wanted = earlier;
    for (int64_t n = 0; n <= src.size(); ++n) {
        if (n > 0) add_loss(wanted, src, dst, n - 1);
        if (n > longest_short_row() && n < src.size()) continue;
        const Case length([=] { return text("%" PRId64 " values", n); });
        Loss got = earlier;
        kernels().cast.count_loss[from][to](place(src_buffer, src, n, random),
                                            place(dst_buffer, dst, n, random), n, got);
        GG_EXPECT(got.changed == wanted.changed);
        GG_EXPECT(got.flushed == wanted.flushed);
        GG_EXPECT(got.overflowed == wanted.overflowed);
        GG_EXPECT(got.largest_error == wanted.largest_error);
    }
}

void test_overflow_of(gg_type from, gg_type to) {
    const Case scope(pair_name(from, to));
    const SortedInputs inputs = sort_by_overflow(from, to);
    if (!is_block(from)) test_first_overflow(from, to, inputs);
    test_raise(from, to, inputs, gg_cpu_cast);
    if (!quick_run) test_raise(from, to, inputs, gg_cast);
}

}  // namespace

void test_overflow() {
    for (const gg_type to : kFloatTypeList) {
        for (const gg_type from : kFloatTypeList) test_overflow_of(from, to);
    }
    for (const gg_type from : kBlockTypeList) test_overflow_of(from, GG_TYPE_F16);
    for (const gg_type from : kComputeTypeList) {
        for (const gg_type to : kComputeTypeList) {
            test_count_loss(from, to, GG_OVERFLOW_IEEE);
            test_count_loss(from, to, GG_OVERFLOW_SATURATE);
        }
    }
}

}  // namespace gg::test
