// Groups the choices of a call by expert, and shares them among threads. Like the partitioner, it
// is arithmetic alone.
#pragma once

#include <numeric>
#include <vector>

#include "ops/product/partition.h"

namespace gg::ops {

// Some of the choices of one expert.
struct Band {
    int64_t expert;
    const int64_t* choices;  // their positions in ids, which rise
    int64_t rows;
};

struct ExpertWorkload {
    int64_t most_rows;  // of a band
    int64_t columns, column_step;
    double fetching, each_row;  // rough nanoseconds, for all the columns of one expert
};

// The bands follow from the ids alone, and only their columns are cut for threads.
class ExpertPlan {
public:
    // ids[i] is the expert of choice first + i.
    ExpertPlan(const std::vector<int64_t>& ids, int64_t first, const ExpertWorkload& work)
        : work_(work), choices_(sorted_by_expert(ids)) {
        const auto count = static_cast<int64_t>(ids.size());
        for (int64_t begin = 0, end = 0; begin < count; begin = end) {
            const int64_t expert = ids[choices_[begin]];
            while (end < count && ids[choices_[end]] == expert) choices_[end++] += first;
            const int64_t bands = divide_up(end - begin, work.most_rows);
            for (int64_t i = 0; i < bands; i++) {
                const Range rows = part_of(end - begin, bands, i);
                bands_.push_back({expert, &choices_[begin + rows.first], rows.count});
                nanoseconds_ += time_of(bands_.back());
            }
        }
    }

    const std::vector<Band>& bands() const { return bands_; }
    double nanoseconds() const { return nanoseconds_; }

    // Cuts the bands into units of about one length, several for each thread. Gives their number.
    int64_t cut_for(int threads) {
        const double share = nanoseconds_ / (threads == 1 ? 1 : 4 * threads);
        const double longest = std::clamp(share, 1.0, Partition::kLongestUnit);
        const int64_t steps = divide_up(work_.columns, work_.column_step);
        first_units_.assign(1, 0);
        for (const Band& band : bands_) {
            const auto cuts = static_cast<int64_t>(time_of(band) / longest + 0.75);
            first_units_.push_back(first_units_.back() + std::clamp<int64_t>(cuts, 1, steps));
        }
        return first_units_.back();
    }

    // Calls visit(band, columns) for what these units hold.
    template <class Visit>
    void for_each_share(int64_t begin, int64_t end, Visit visit) const {
        auto first = std::upper_bound(first_units_.begin(), first_units_.end(), begin) - 1;
        for (; *first < end; ++first) {
            const auto columns = [&](int64_t unit) {
                return part_of(work_.columns, first[1] - *first, unit - *first, work_.column_step);
            };
            const int64_t from = columns(std::max(begin, *first)).first;
            visit(bands_[first - first_units_.begin()],
                  Range{from, columns(std::min(end, first[1]) - 1).end() - from});
        }
    }

private:
    static std::vector<int64_t> sorted_by_expert(const std::vector<int64_t>& ids) {
        std::vector<int64_t> order(ids.size());
        std::iota(order.begin(), order.end(), 0);
        std::stable_sort(order.begin(), order.end(),
                         [&](int64_t a, int64_t b) { return ids[a] < ids[b]; });
        return order;
    }

    double time_of(const Band& band) const {
        return work_.fetching + work_.each_row * static_cast<double>(band.rows);
    }

    ExpertWorkload work_;
    std::vector<int64_t> choices_;
    std::vector<Band> bands_;
    std::vector<int64_t> first_units_;  // of each band, and then their number
    double nanoseconds_ = 0;
};

}  // namespace gg::ops
