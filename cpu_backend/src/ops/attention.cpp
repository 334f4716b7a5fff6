// attention: its checks, and how its rows and keys are shared among threads.
#include "ops/attention.h"

#include "array/axes.h"
#include "dispatch/dispatch.h"
#include "kernels/attention/table.h"
#include "ops/converter.h"
#include "ops/heads.h"
#include "runtime/schedule.h"
#include "runtime/scratch.h"

namespace gg::ops {
namespace {

// A block of rows shares the cost of arranging each tile, and must fit the second cache.
constexpr int64_t kMostRows = 192;
constexpr int64_t kLeastSharedRows = 48;
constexpr int64_t kScratchPerThread = int64_t{768} << 10;
constexpr int64_t kScratchPerCall = int64_t{20} << 20;
constexpr int64_t kPartialsPerCall = int64_t{4} << 20;
constexpr int64_t kTasksPerThread = 4;

void check_operands(const View& q, const View& k, const View& v) {
    require_type("q", q, kComputable);
    require_type("k", k, kCaches);
    if (k.type != v.type) {
        refuse(GG_ERROR_TYPE, "k is ", k.type, " and v is ", v.type,
               "; expected one type. Convert v with gg.cpu.",
               is_block_type(k.type) ? "quantize" : "cast", R"((v, ")", k.type, R"x("))x");
    }
    const auto require = [&](bool holds, const char* expected) {
        if (holds) return;
        refuse(GG_ERROR_ARGUMENT, "q has shape ", q.dimensions(), ", k ", Shape(k.value_shape()),
               " and v ", Shape(v.value_shape()), "; expected ", expected);
    };
    require(q.ndim >= 3 && k.ndim >= 3 && v.ndim >= 3,
            "(..., heads, positions, size) for each. For one head, pass q[None]");
    require(q.dimensions().without_last(3) == k.dimensions().without_last(3),
            "the same leading axes before the heads. np.broadcast_to makes no copy");
    require(k.dimensions().without_last() == v.dimensions().without_last(),
            "k and v to have the same leading axes, heads and keys");
    require(length(q, 1) == length(k, 1), "q and k to have the same last axis");
    require(shares_evenly(length(q, 3), length(k, 3)),
            "q's heads, the third axis from the end, to be a multiple of k's");
}

MaskType checked_mask(const View& mask, Shape scores) {
    if (!mask.present()) return MaskType::kNone;
    const bool boolean = mask.integers == Integers::kBoolean;
    if (!boolean) require_type("mask", mask, kMasks);
    bool fits = mask.ndim <= scores.ndim;
    for (int back = 1; fits && back <= mask.ndim; back++) {
        fits = length(mask, back) == 1 || length(mask, back) == scores.dims[scores.ndim - back];
    }
    if (!fits) {
        refuse(GG_ERROR_ARGUMENT, "mask has shape ", mask.dimensions(),
               ", which doesn't broadcast to (..., heads, queries, keys) = ", scores);
    }
    if (boolean) return MaskType::kBool;
    if (mask.type == GG_TYPE_F64) return MaskType::kF64;
    if (mask.type == GG_TYPE_F32) return MaskType::kF32;
    return mask.type == GG_TYPE_F16 ? MaskType::kF16 : MaskType::kBF16;
}

int64_t checked_window(const int64_t* window, bool causal, int64_t keys) {
    if (window == nullptr) return keys;
    if (*window < 1) {
        refuse(GG_ERROR_ARGUMENT, "window is ", *window,
               "; expected at least 1, since it counts a query's own position");
    }
    if (!causal) {
        refuse(GG_ERROR_ARGUMENT, "window needs causal=True. For keys on both sides, pass a mask");
    }
    return std::min(*window, keys);
}

float checked_softcap(const double* softcap) {
    if (softcap == nullptr) return 0;
    if (!(*softcap >= 0x1p-126)) {
        refuse(GG_ERROR_ARGUMENT, "softcap is ", *softcap,
               "; expected a positive number that is a normal float32, or None for no cap");
    }
    return finite_float32("softcap", *softcap);
}

HeadGroup head_group(const View& view) {
    return {view.data, view.broadcast_stride(3), view.broadcast_stride(2), view.broadcast_stride(1),
            view.swapped};
}

Matrix matrix(const View& view) {
    return {view.data, view.strides[view.ndim - 2], view.strides[view.ndim - 1], view.swapped};
}

// Cuts the work into tasks: a block of the rows that share one key head.
class Tasks {
public:
    Tasks(const Attention& whole, const Axes<6>& key_heads, int threads)
        : whole_(whole), key_heads_(key_heads) {
        const int64_t wanted = threads == 1 ? 1 : threads * kTasksPerThread;
        for (int64_t most = kMostRows;; most /= 2) {
            const int64_t even = divide_up(whole.rows, divide_up(whole.rows, most));
            block_rows_ = std::min(whole.rows, round_up(even, kMostGroupRows));
            blocks_ = divide_up(whole.rows, block_rows_);
            layout = attention_layout(block_rows_, whole.keys, whole.key_size, whole.value_size);
            const bool fits = layout.bytes <= kScratchPerThread && count() >= wanted;
            if (fits || most == kLeastSharedRows) break;
        }
        // With too few tasks, as for one query, threads share each one's keys too.
        const int64_t first_key = window_start(whole, 0), keys = whole.keys - first_key;
        const auto too_fine = [&] {
            return count() * divide_up(keys, 2 * span) >= wanted ||
                   count() * parts() > kPartialsPerCall / layout.partial_bytes;
        };
        while (span < keys && too_fine()) span *= 2;
        if (span >= keys) span = std::max(span, whole.keys);
    }

    int64_t count() const { return key_heads_.count() * blocks_; }
    int64_t first_part() const { return window_start(whole_, 0) / span; }
    int64_t parts() const { return divide_up(whole_.keys, span) - first_part(); }

    // Later rows see more keys, so they go first.
    Attention at(int64_t task, char* scratch) const {
        const auto [q, k, v, mask, out, sinks] = key_heads_.offsets(task / blocks_);
        Attention job = whole_;
        job.q.data += q;
        job.k.data += k;
        job.v.data += v;
        job.mask.data += mask;
        job.out.data += out;
        job.sinks += sinks;
        job.first_row = (blocks_ - 1 - task % blocks_) * block_rows_;
        job.rows = std::min(block_rows_, whole_.rows - job.first_row);
        job.scratch = scratch;
        return job;
    }

    AttentionLayout layout = {};  // of the largest task
    int64_t span = kTileKeys;     // of a part

private:
    const Attention& whole_;
    const Axes<6>& key_heads_;
    int64_t block_rows_ = 0;
    int64_t blocks_ = 0;
};

double nanoseconds_for(const Attention& whole, int64_t key_heads) {
    const auto keys = static_cast<double>(whole.keys - window_start(whole, 0));
    const auto seen = static_cast<double>(
        std::min((std::max<int64_t>(whole.first_visible, 0) + whole.keys) / 2, whole.window));
    const auto columns = static_cast<double>(key_heads * (whole.key_size + whole.value_size + 32));
    return columns * (0.04 * keys + 0.013 * (seen + 1) * static_cast<double>(whole.rows));
}

void run(Caller& caller, const Attention& whole, const Axes<6>& key_heads) {
    const AttentionKernels& kernels = active_kernels().attention;
    Schedule plan(caller, nanoseconds_for(whole, key_heads.count()));
    const Tasks tasks(whole, key_heads, plan.threads);
    const int64_t bytes = tasks.layout.bytes;
    plan.threads = static_cast<int>(std::clamp<int64_t>(kScratchPerCall / bytes, 1, plan.threads));
    const int64_t parts = tasks.parts();
    if (parts <= 1) {
        // Tasks are dealt out in turn, so that each thread's range holds long and short ones.
        const int64_t each = divide_up(tasks.count(), plan.threads);
        return plan.run(each * plan.threads, bytes, [&](int64_t begin, int64_t end, char* scratch) {
            for (int64_t unit = begin; unit < end; unit++) {
                const int64_t task = unit % each * plan.threads + unit / each;
                if (task < tasks.count()) kernels.attend(tasks.at(task, scratch));
            }
        });
    }
    const int64_t first = tasks.first_part();
    const int64_t task_bytes = parts * tasks.layout.partial_bytes;
    const ScratchMemory partials(tasks.count() * task_bytes);
    plan.run(tasks.count() * parts, bytes, [&](int64_t begin, int64_t end, char* scratch) {
        for (int64_t unit = begin; unit < end; unit++) {
            const int64_t task = unit / parts;
            kernels.attend_part(tasks.at(task, scratch), tasks.span, first, first + unit % parts,
                                partials.data() + task * task_bytes);
        }
    });
    Schedule join(caller, moving(3 * tasks.count() * task_bytes));
    join.threads = std::min(join.threads, plan.threads);
    join.run(tasks.count(), bytes, [&](int64_t begin, int64_t end, char* scratch) {
        for (int64_t task = begin; task < end; task++) {
            kernels.join_parts(tasks.at(task, scratch), first, parts,
                               partials.data() + task * task_bytes);
        }
    });
}

}  // namespace

void attention(Caller& caller, const View& q, const View& k, const View& v,
               const AttentionOptions& options, Output& output) {
    const View& mask = options.mask;
    check_operands(q, k, v);
    Attention whole = {};
    whole.keys = length(k, 2);
    whole.key_size = length(k, 1);
    whole.value_size = length(v, 1);
    OwnedShape shape(q.dimensions());
    shape.dims[q.ndim - 1] = whole.keys;
    whole.mask_type = checked_mask(mask, shape);
    whole.scale = scale_of_scores(options.scale, whole.key_size);
    whole.window = checked_window(options.window, options.causal, whole.keys);
    whole.softcap = checked_softcap(options.softcap);
    require_vector("sinks", options.sinks, length(q, 3), "q's heads");
    shape.dims[q.ndim - 1] = whole.value_size;
    View like_q = q;
    like_q.shape = shape.dims;
    const View& out = output.make(q.type, shape, &like_q);
    if (out.count == 0) return;

    const DenseVector sinks(caller, options.sinks, GG_TYPE_F32);
    whole.sinks = sinks.data();
    whole.q = head_group(q);
    whole.mask = head_group(mask);
    whole.out = head_group(out);
    whole.k = matrix(k);
    whole.v = matrix(v);
    whole.interrupted = [](void* asked) { return static_cast<Caller*>(asked)->interrupted(); };
    whole.caller = &caller;
    whole.q_type = q.type;
    whole.kv_type = k.type;
    whole.widen = active_kernels().cast.widen[k.type];
    whole.heads = length(q, 3) / length(k, 3);
    whole.rows = whole.heads * length(q, 2);
    whole.first_visible = options.causal ? whole.keys - length(q, 2) + 1 : whole.keys;
    Axes<6> key_heads;
    for (int back = 3; back <= q.ndim; back++) {
        const int64_t step = back == 3 ? whole.heads : 1;
        key_heads.add(
            length(k, back),
            {step * q.broadcast_stride(back), k.broadcast_stride(back), v.broadcast_stride(back),
             step * mask.broadcast_stride(back), step * out.broadcast_stride(back),
             back == 3 && options.sinks.present() ? 4 * step : 0});
    }
    key_heads.merge();
    run(caller, whole, key_heads);
}

}  // namespace gg::ops
