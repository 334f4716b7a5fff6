// The best k of a stream of scores. Ties go to the lower id, and NaN comes last.
#pragma once

#include <cmath>
#include <limits>

#include "kernels/search/table.h"

namespace gg::ops {

// Candidates collect until there are about 2k, and then the worse half goes. So any order of
// scores, and any k, takes a constant time for each. Its methods need a KernelScope.
class Shortlist {
public:
    struct Entry {
        uint32_t rank;  // higher is better
        float score;
        int64_t id;
    };

    // For k of at least 1, among this many scores.
    static int64_t bytes(int64_t k, int64_t scores);
    Shortlist(char* memory, int64_t k, int64_t scores);

    // What a later id must beat. It is NaN while any number would do.
    float bar() const { return bar_; }

    // Ids must rise from call to call.
    void offer(float score, int64_t id);

    // Calls consider(i) for each index that may beat the bar. aim(bar()) is the sieve's own bar.
    template <class Aim, class Consider>
    void sift(SieveKernel next, Sieve sieve, Aim aim, Consider consider) {
        for (int64_t i = 0; i < sieve.n; i++) {
            sieve.bar = aim(bar_);
            if (!std::isnan(sieve.bar)) i = next(sieve, i);
            if (i == sieve.n) return;
            consider(i);
        }
    }

    void merge(const Shortlist& other);

    // The best first. A list that was never merged is sorted faster with `spare`, of its own size.
    void sort(char* spare = nullptr);
    const Entry* begin() const { return entries_; }
    const Entry* end() const { return entries_ + size_; }

private:
    void add(Entry entry);
    void trim();
    void drop_the_rest();  // once the k-th best is in its place

    Entry* entries_;
    int64_t k_;
    int64_t capacity_;
    int64_t size_ = 0;
    uint32_t rank_of_bar_ = 0;
    float bar_ = std::numeric_limits<float>::quiet_NaN();
};

// The k that a caller asks for, or as many as there are.
int64_t checked_k(int64_t k, int64_t available);

}  // namespace gg::ops
