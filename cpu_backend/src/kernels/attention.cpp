// One instruction set's attention: the rows' way in and out, and the tree of tiles.
#include "kernels/attention/tile.h"

namespace gg {
namespace {

// Calls body(r, query, head) for each of the job's rows.
template <class Body>
void for_each_row(const Attention& job, Body body) {
    int64_t query = job.first_row / job.heads;
    int64_t head = job.first_row % job.heads;
    for (int64_t r = 0; r < job.rows; r++) {
        body(r, query, head);
        if (++head == job.heads) {
            head = 0;
            query++;
        }
    }
}

char* row_of(const HeadGroup& group, int64_t query, int64_t head) {
    return group.data + query * group.query_stride + head * group.head_stride;
}

template <class Format>
GG_KERNEL void start_rows(const Attention& job, const AttentionLayout& layout) {
    auto* rows = reinterpret_cast<AttentionRow*>(job.scratch + layout.rows);
    const F32 scale = splat(job.scale);
    for_each_row(job, [&](int64_t r, int64_t query, int64_t head) {
        rows[r].out = row_of(job.out, query, head);
        rows[r].mask = job.mask_type == MaskType::kNone ? nullptr : row_of(job.mask, query, head);
        rows[r].start = window_start(job, query);
        rows[r].limit = larger(0, smaller(job.keys, job.first_visible + query));
        char* scaled = job.scratch + layout.queries + r * layout.query_stride;
        for_each_loaded<Format::kSize>(
            row_of(job.q, query, head), job.q.column_stride, job.q.swapped, job.key_size,
            [](const char* p, auto extent) { return Format::load(p, extent); },
            [=](int64_t i, F32 v) { Float32::store(scaled + 4 * i, mul(v, scale), Whole{}); });
    });
}

// A sink is one more key, whose value is zero.
GG_KERNEL void add_sinks(const Attention& job, const AttentionLayout& layout, Partial result) {
    for_each_row(job, [&](int64_t r, int64_t /*query*/, int64_t head) {
        const Shares shares(splat(result.largest[r]), splat(result.total[r]),
                            splat(read<float>(job.sinks + 4 * head)), splat(1));
        char* mean = result.means + r * layout.mean_stride;
        for (int64_t at = 0; at < layout.mean_stride; at += 4 * lanes()) {
            Float32::store(mean + at, mul(Float32::load(mean + at, Whole{}), shares.left), Whole{});
        }
    });
}

template <class Format>
GG_KERNEL void finish_rows(const Attention& job, const AttentionLayout& layout, Partial result) {
    const HeadGroup& out = job.out;
    const bool adjacent = out.column_stride == Format::kSize && !out.swapped;
    for_each_row(job, [&](int64_t r, int64_t query, int64_t head) {
        char* mean = result.means + r * layout.mean_stride;
        char* dst = adjacent ? row_of(out, query, head) : mean;
        for_each_vector(0, job.value_size, [&](int64_t i, auto extent) {
            // Hidden keys may have turned a sum of -0 into +0, so all become that.
            const F32 v = add(Float32::load(mean + 4 * i, Whole{}), zero());
            Format::store(dst + i * Format::kSize, v, extent);
        });
        if (adjacent) return;
        copy_elements<Format::kSize>(mean, Format::kSize, row_of(out, query, head),
                                     out.column_stride, job.value_size, out.swapped);
    });
}

AttentionLayout layout_of(const Attention& job) {
    return attention_layout(job.rows, job.keys, job.key_size, job.value_size);
}

void merge_into(const Attention& job, const AttentionLayout& layout, char* left, char* right) {
    merge({left, layout}, {right, layout}, job.rows, layout,
          reinterpret_cast<float*>(job.scratch + layout.factors));
}

// Leaves the result of up to `span` keys in the first partial of scratch. The others are a stack,
// with one for each set bit of the number of tiles done, but for those before every window.
char* attend_span(const Attention& job, const AttentionLayout& layout, int64_t first_key,
                  int64_t span) {
    with_format(job.q_type, [&](auto format) { start_rows<decltype(format)>(job, layout); });
    const auto* rows = reinterpret_cast<const AttentionRow*>(job.scratch + layout.rows);
    const int64_t keys = smaller(span, rows[job.rows - 1].limit - first_key);
    const int64_t tiles = larger(1, divide_up(keys, kTileKeys));
    const int64_t skipped = smaller(larger(0, rows[0].start - first_key) / kTileKeys, tiles - 1);
    char* const bottom = job.scratch + layout.partials;
    char* top = bottom;
    const auto merge_last_two = [&] {
        top -= layout.partial_bytes;
        merge_into(job, layout, top - layout.partial_bytes, top);
    };
    for (int64_t tile = skipped; tile < tiles; tile++) {
        const Partial result(top, layout);
        memset(top, 0, result.means - top);  // the lanes past the last row
        Tile(job, layout, first_key + tile * kTileKeys, result).attend();
        top += layout.partial_bytes;
        for (int64_t size = 1; (tile & size) != 0 && tile + 1 - size > skipped; size *= 2) {
            merge_last_two();
        }
        if ((tile + 1) * kTileKeys % kKeysPerQuestion == 0 && job.interrupted(job.caller)) break;
    }
    while (top > bottom + layout.partial_bytes) merge_last_two();
    return bottom;
}

void finish(const Attention& job, const AttentionLayout& layout, char* result) {
    if (job.sinks != nullptr) add_sinks(job, layout, {result, layout});
    with_format(job.q_type,
                [&](auto format) { finish_rows<decltype(format)>(job, layout, {result, layout}); });
}

void attend(const Attention& job) {
    const AttentionLayout layout = layout_of(job);
    finish(job, layout, attend_span(job, layout, 0, job.keys));
}

void attend_part(const Attention& job, int64_t span, int64_t first, int64_t index, char* parts) {
    const AttentionLayout layout = layout_of(job);
    memcpy(parts + (index - first) * layout.partial_bytes,
           attend_span(job, layout, index * span, span), layout.partial_bytes);
}

void join_parts(const Attention& job, int64_t first, int64_t count, char* parts) {
    const AttentionLayout layout = layout_of(job);
    const auto part = [&](int64_t i) {
        return parts + larger(0, i - first) * layout.partial_bytes;
    };
    for (int64_t step = 1; step < first + count; step *= 2) {
        for (int64_t i = first / (2 * step) * (2 * step); i + step < first + count; i += 2 * step) {
            if (i + step > first) merge_into(job, layout, part(i), part(i + step));
        }
    }
    finish(job, layout, parts);
}

}  // namespace

namespace GG_ISA {
extern constexpr AttentionKernels kAttentionKernels = {attend, attend_part, join_parts};
}  // namespace GG_ISA
}  // namespace gg
