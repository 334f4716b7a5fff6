#include "ops/quantize/sweep.h"

#include <utility>

#include "ops/converter.h"
#include "runtime/schedule.h"

namespace gg {
namespace {

constexpr double kNanosecondsToSearch = 40;  // for each value
constexpr double kProductsPerNanosecond = 40;

// Float32 leaves e H e' uncertain by less than this share of what H's diagonal alone would give.
constexpr double kDoubt = 0x1p-16;

// Each row's e H e' in one attempt, in the factor's scale. Once the damping is out, it is a lower
// bound while terms are missing.
class Losses {
public:
    void add(const Square& terms) {
        for (const Strip& strip : terms.column) {
            for (int i = 0; i < kSide; i++) total_[i] += double{strip.row[i]} * strip.row[i];
        }
    }

    void take_out_damping(const Factor& factor, const Strip* errors) {
        for (int64_t place = 0; place < factor.width; place++) {
            const int64_t column = factor.order[place];
            const double damping = factor.damping[column];
            const double weight =
                kDoubt * (damping + double{factor.diagonal[column]} / factor.scale());
            for (int i = 0; i < kSide; i++) {
                const double error = errors[place].row[i];
                total_[i] -= damping * (error * error);
                doubt_[i] += weight * (error * error);
            }
        }
    }

    double of(int64_t row) const { return std::max(0.0, total_[row]); }
    bool exceeds(const Losses& other, int64_t row) const {
        return total_[row] - doubt_[row] > other.total_[row] + other.doubt_[row];
    }

private:
    double total_[kSide] = {};
    double doubt_[kSide] = {};
};

// The start of a thread's scratch. The panel's strips follow.
struct Workspace {
    alignas(kCacheLine) char kernel_scratch[kQuantizeScratchBytes];
    Square terms;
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
        return {width,     factor.diagonal, factor.order,  take(pairs),
                attempt(), attempt(),       kernel_scratch};
    }
};

const Square* as_squares(const Strip* strips) { return reinterpret_cast<const Square*>(strips); }

// Makes the swept attempt, and measures it. This and the next stop if the caller is interrupted.
void sweep_panel(Caller& caller, const SweepKernels& kernels, const Factor& factor,
                 const Panel& panel, Workspace& work) {
    work.swept = {};
    for (int64_t index = factor.side() - 1; index >= 0; index--) {
        if (caller.interrupted()) return;
        work.terms = {};
        factor.add_column(as_squares(panel.swept.errors), index + 1, index, work.terms);
        kernels.round(panel, index * kSide, factor.square(index, index), work.terms);
        work.swept.add(work.terms);
    }
    work.swept.take_out_damping(factor, panel.swept.errors);
}

// Measures the plain attempt until each row has lost, which its first terms often settle.
void measure_plain(Caller& caller, const Factor& factor, const Panel& panel, int64_t rows,
                   Workspace& work) {
    work.plain = {};
    work.plain.take_out_damping(factor, panel.plain.errors);
    int64_t lost = 0;
    for (int64_t index = 0; index < factor.side() && lost < rows && !caller.interrupted();
         index++) {
        work.terms = {};
        factor.add_column(as_squares(panel.plain.errors), index, index, work.terms);
        work.plain.add(work.terms);
        while (lost < rows && work.plain.exceeds(work.swept, lost)) lost++;
    }
}

// Reads up to kSide rows into a strip for each column, through `buffer`, which is as large. Missing
// rows are zero.
void read_strips(const RowArray& array, Range rows, Strip* strips, Strip* buffer) {
    const int64_t width = array.width();
    auto* const values = reinterpret_cast<float*>(buffer);
    read_as_float32(array, rows, {0, width}, reinterpret_cast<char*>(values), 4 * width);
    std::fill(values + rows.count * width, values + kSide * width, 0.0F);
    for (int64_t first = 0; first < width; first += kSide) {
        active_kernels().quantize.squares.transpose(values + first, width, strips[first].row,
                                                    kSide);
    }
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
    plan.run(panels, Workspace::bytes_for(factor.width),
             [&](int64_t begin, int64_t end, char* scratch) {
                 Workspace& work = *reinterpret_cast<Workspace*>(scratch);
                 const Panel panel = work.panel(factor);
                 for (int64_t index = begin; index < end; index++) {
                     const Range rows = rows_of_panel(values, index);
                     read_strips(values, rows, panel.plain.targets, panel.plain.errors);
                     kernels.start(panel);
                     sweep_panel(caller, kernels, factor, panel, work);
                     measure_plain(caller, factor, panel, rows.count, work);
                     if (caller.interrupted()) return;
                     Strip gains = {};
                     for (int i = 0; i < rows.count; i++) {
                         const bool gained = work.plain.exceeds(work.swept, i);
                         gains.row[i] = gained ? 1 : 0;
                         if (errors == nullptr) continue;
                         errors[rows.first + i] = static_cast<float>(
                             (gained ? work.swept : work.plain).of(i) * factor.scale());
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
