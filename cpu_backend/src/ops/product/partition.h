// Shares a list of products among threads. It is arithmetic alone, so that tests can ask it about
// any number of cores.
//
// The results lie side by side, and are cut into bands of rows and steps of columns. A unit of work
// is a run of those cells, band by band, so that a thread reads neighbouring rows of the weights.
#pragma once

#include "ops/product.h"

namespace gg::ops {

struct Workload {
    // No weight is cut finer.
    static constexpr int64_t kLeastColumns = 16;

    int64_t rows;
    int64_t row_step;               // bands begin at multiples of this
    int64_t least_rows, most_rows;  // of a band
    int64_t column_step;            // the best for the kernels: a multiple of kLeastColumns
    double nanoseconds;             // a rough time on one core
    int products = 0;
    int64_t widths[kMostProducts] = {};

    void add(int64_t width) { widths[products++] = width; }
};

// Part of one product's result.
struct Share {
    int product;
    Range rows;
    Range columns;
};

class Partition {
public:
    // Ctrl-C is seen between units.
    static constexpr double kLongestUnit = 1e7;

    Partition(const Workload& work, int threads) : Partition(work, 1, work.column_step) {
        if (work.rows > work.most_rows) bands_ = divide_up(work.rows, work.most_rows);
        if (threads > 1) balance(threads);
        // Each unit begins by waiting for memory, so only long shares are cut, for others to steal.
        constexpr double kShortestUnit = 1e5;
        const double share = work.nanoseconds / threads;
        const double for_balance = threads == 1 ? 1 : std::clamp(share / kShortestUnit, 1.0, 4.0);
        const auto each = static_cast<int64_t>(std::max(for_balance, share / kLongestUnit));
        // With as many units for each thread, their shares differ by a cell at most.
        const int64_t cells = bands_ * steps_;
        units_ = cells < threads ? cells : threads * std::min(each, cells / threads);
    }

    // Each unit is one of these bands, whole.
    static Partition in_bands(const Workload& work, int64_t bands) {
        return {work, bands, work.column_step};
    }

    int64_t units() const { return units_; }
    int64_t band_rows() const { return rows_in_band(bands_); }

    // Calls visit(share) for what these units hold, with at most this many columns at a time.
    template <class Visit>
    void for_each_share(int64_t begin, int64_t end, int64_t most_columns, Visit visit) const {
        const int64_t first = part_of(bands_ * steps_, units_, begin).first;
        const int64_t last = part_of(bands_ * steps_, units_, end - 1).end();
        for (int64_t band = first > 0 ? first / steps_ : 0; band * steps_ < last; band++) {
            const Range rows = part_of(work_.rows, bands_, band, work_.row_step);
            int64_t start = band * steps_;
            for (int i = 0; i < work_.products && start < last; start += steps_of(i++)) {
                const int64_t stop = std::min((last - start) * step_, work_.widths[i]);
                for (int64_t at = std::max<int64_t>(first - start, 0) * step_; at < stop;) {
                    const Range columns = {at, std::min(most_columns, stop - at)};
                    visit(Share{i, rows, columns});
                    at = columns.end();
                }
            }
        }
    }

private:
    Partition(const Workload& work, int64_t bands, int64_t step)
        : work_(work), bands_(bands), step_(step), units_(bands) {
        for (int i = 0; i < work.products; i++) steps_ += steps_of(i);
    }

    int64_t steps_of(int product) const { return divide_up(work_.widths[product], step_); }
    int64_t rows_in_band(int64_t bands) const {
        if (bands == 1) return work_.rows;
        return divide_up(divide_up(work_.rows, work_.row_step), bands) * work_.row_step;
    }

    // Takes the cut whose busiest thread is done first. A finer one must be clearly better, unless
    // it puts idle threads to work.
    void balance(int threads) {
        constexpr int64_t kRowsToFetch = 8;  // what each band pays for reading the weights again
        const int64_t fewest = bands_;
        const int64_t most = std::clamp(work_.rows / work_.least_rows, fewest, fewest + threads);
        // Many rows need tiles of two panels or more.
        const int64_t finest = Workload::kLeastColumns * (work_.rows < work_.least_rows ? 1 : 2);
        double best = 0;
        for (int64_t step = work_.column_step; step >= finest;
             step = step / 2 / Workload::kLeastColumns * Workload::kLeastColumns) {
            const int64_t steps = Partition(work_, 1, step).steps_;
            for (int64_t bands = fewest; bands <= most; bands++) {
                const auto time = static_cast<double>(divide_up(bands * steps, threads) * step) *
                                  static_cast<double>(rows_in_band(bands) + kRowsToFetch);
                const bool feeds_more = bands == bands_ && bands_ * steps_ < threads;
                if (best > 0 && time > (feeds_more ? 1 : 0.96) * best) continue;
                best = time;
                bands_ = bands;
                step_ = step;
                steps_ = steps;
            }
        }
    }

    Workload work_;
    int64_t bands_;
    int64_t step_;
    int64_t steps_ = 0;  // in a band
    int64_t units_;
};

}  // namespace gg::ops
