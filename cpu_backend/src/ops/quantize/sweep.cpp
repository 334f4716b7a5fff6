#include "ops/quantize/sweep.h"

#include <utility>

#include "dispatch/dispatch.h"
#include "runtime/schedule.h"

namespace gg {
namespace {

constexpr double kNanosecondsToSearch = 40;  // for each value
constexpr double kProductsPerNanosecond = 40;

// Float32 leaves e H e' uncertain by less than this share of what H's diagonal alone would give.
constexpr double kDoubt = 0x1p-16;

// Each row's e H e' in one attempt, in the factor's scale.
struct Losses {
    double total[kSide];
    double doubt[kSide];

    // Adds the places from `first`, and takes out what the damping put in.
    void add(const Factor& factor, int64_t first, const Square& terms, const Strip* errors) {
        for (int j = 0; j < kSide; j++) {
            const int64_t column = factor.order[first + j];
            const double damping = factor.columns[column].damping;
            const double weight =
                kDoubt * (damping + double{factor.diagonal[column]} / factor.scale());
            for (int i = 0; i < kSide; i++) {
                const double term = terms.column[j].row[i], error = errors[first + j].row[i];
                total[i] += term * term - damping * (error * error);
                doubt[i] += weight * (error * error);
            }
        }
    }
};

// The start of a thread's scratch. The panel's strips follow.
struct Workspace {
    alignas(kCacheLine) char kernel_scratch[kQuantizeScratchBytes];
    Square plain_terms, swept_terms;
    Losses plain, swept;

    static int64_t bytes_for(int64_t width) {
        return int64_t{sizeof(Workspace)} +
               (4 * width + 6 * width / kLeastGroup) * int64_t{sizeof(Strip)};
    }

    Panel panel(const Factor& factor) {
        auto* next = reinterpret_cast<Strip*>(this + 1);
        const auto take = [&](int64_t count) { return std::exchange(next, next + count); };
        const int64_t width = factor.width, pairs = 2 * width / kLeastGroup;
        const auto attempt = [&] { return Attempt{take(width), take(width), take(pairs)}; };
        return {width,       factor.diagonal, factor.columns, factor.order,  factor.followers,
                take(pairs), attempt(),       attempt(),      kernel_scratch};
    }
};

const Square* as_squares(const Strip* strips) { return reinterpret_cast<const Square*>(strips); }

// Makes both attempts, and measures them. Returns false if it was interrupted.
bool sweep_panel(Caller& caller, const SweepKernels& kernels, const Factor& factor,
                 const Panel& panel, Workspace& work) {
    kernels.start(panel);
    work.plain = work.swept = {};
    for (int64_t index = factor.side() - 1; index >= 0; index--) {
        if (caller.interrupted()) return false;
        const int64_t first = index * kSide;
        work.plain_terms = work.swept_terms = {};
        factor.add_column(as_squares(panel.plain.errors), index, index, work.plain_terms);
        factor.add_column(as_squares(panel.swept.errors), index + 1, index, work.swept_terms);
        kernels.round(panel, first, factor.square(index, index), work.swept_terms);
        work.plain.add(factor, first, work.plain_terms, panel.plain.errors);
        work.swept.add(factor, first, work.swept_terms, panel.swept.errors);
    }
    return true;
}

Range rows_of_panel(const RowArray& array, int64_t index) {
    return {index * kSide, std::min<int64_t>(kSide, array.rows() - index * kSide)};
}

}  // namespace

void sweep_rows(Caller& caller, const View& x, gg_type format, const Factor& factor,
                const View& blocks, float* errors) {
    const SweepKernels& kernels = active_kernels().quantize.sweep[format];
    const RowArray values(x, x.ndim - 1), block_rows(blocks, blocks.ndim - 1);
    const int64_t panels = divide_up(values.rows(), kSide);
    const auto width = static_cast<double>(factor.width);
    const Schedule plan(caller, static_cast<double>(panels) * kSide * width *
                                    (kNanosecondsToSearch + width / kProductsPerNanosecond));
    plan.run(
        panels, Workspace::bytes_for(factor.width), [&](int64_t begin, int64_t end, char* scratch) {
            Workspace& work = *reinterpret_cast<Workspace*>(scratch);
            const Panel panel = work.panel(factor);
            for (int64_t index = begin; index < end; index++) {
                const Range rows = rows_of_panel(values, index);
                read_strips(values, rows, panel.plain.targets, panel.plain.errors);
                if (!sweep_panel(caller, kernels, factor, panel, work)) return;
                Strip gains = {};
                for (int i = 0; i < rows.count; i++) {
                    const double plain = work.plain.total[i], swept = work.swept.total[i];
                    const bool gained = swept + work.swept.doubt[i] < plain - work.plain.doubt[i];
                    gains.row[i] = gained ? 1 : 0;
                    if (errors == nullptr) continue;
                    errors[rows.first + i] =
                        static_cast<float>(std::max(0.0, gained ? swept : plain) * factor.scale());
                }
                auto* const made = reinterpret_cast<char*>(panel.plain.errors);
                kernels.write(panel, gains, made);
                block_rows.write(rows, {0, block_rows.width()}, made);
            }
        });
}

void solve_rows(Caller& caller, const View& x, const Factor& factor, float* solutions) {
    const RowArray values(x, x.ndim - 1);
    const int64_t width = factor.width, panels = divide_up(values.rows(), kSide);
    const Schedule plan(caller, static_cast<double>(panels * kSide * width) *
                                    static_cast<double>(width) / kProductsPerNanosecond);
    plan.run(panels, (2 * factor.side() + 1) * int64_t{sizeof(Square)},
             [&](int64_t begin, int64_t end, char* scratch) {
                 auto* const by_column = reinterpret_cast<Strip*>(scratch);
                 Strip* const by_place = by_column + width;
                 auto* const squares = reinterpret_cast<Square*>(by_place);
                 for (int64_t index = begin; index < end; index++) {
                     const Range rows = rows_of_panel(values, index);
                     read_strips(values, rows, by_column, by_place);
                     for (int64_t place = 0; place < width; place++)
                         by_place[place] = by_column[factor.order[place]];
                     factor.solve(caller, squares, squares[factor.side()]);
                     for (int64_t place = 0; place < width; place++)
                         by_column[factor.order[place]] = by_place[place];
                     for (int64_t i = 0; i < rows.count; i++) {
                         float* const row = solutions + (rows.first + i) * width;
                         for (int64_t j = 0; j < width; j++)
                             row[j] = by_column[j].row[i] / factor.scale();
                     }
                 }
             });
}

}  // namespace gg
