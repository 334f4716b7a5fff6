#include "ops/search/shortlist.h"

#include <algorithm>
#include <cstring>

#include "ops/checks.h"
#include "ops/search/order.h"

namespace gg::ops {
namespace {

constexpr int64_t kLeastSpare = 12;
constexpr int64_t kLeastForRadix = 128;

int64_t capacity_for(int64_t k, int64_t scores) {
    return k + std::min(std::max(k, kLeastSpare), scores - k);
}

// Both zeros have one rank, and every NaN has rank 1.
uint32_t rank_of(float score) {
    constexpr uint32_t kSign = 0x80000000;
    uint32_t bits = 0;
    std::memcpy(&bits, &score, sizeof bits);
    const uint32_t magnitude = bits & ~kSign;
    if (std::isnan(score)) return 1;
    return bits == magnitude ? kSign + magnitude : kSign - magnitude;
}

constexpr auto kIsBetter = [](const Shortlist::Entry& a, const Shortlist::Entry& b) {
    return uint64_t{a.rank} + (a.id < b.id) > b.rank;  // a lower id wins a tie
};

}  // namespace

int64_t Shortlist::bytes(int64_t k, int64_t scores) {
    if (k > INT64_MAX >> 24) throw std::bad_alloc();
    return round_up(capacity_for(k, scores) * int64_t{sizeof(Entry)}, kCacheLine);
}

Shortlist::Shortlist(char* memory, int64_t k, int64_t scores)
    : entries_(reinterpret_cast<Entry*>(memory)), k_(k), capacity_(capacity_for(k, scores)) {}

void Shortlist::offer(float score, int64_t id) {
    const uint32_t rank = rank_of(score);
    if (rank > rank_of_bar_) add({rank, score, id});
}

void Shortlist::merge(const Shortlist& other) {
    for (const Entry& entry : other) {
        if (entry.rank >= rank_of_bar_) add(entry);
    }
}

void Shortlist::sort(char* spare) {
    const bool ids_rise = rank_of_bar_ == 0;  // nothing was trimmed
    if (spare != nullptr && ids_rise && size_ >= kLeastForRadix) {
        uint32_t best = 0;
        for (const Entry& entry : *this) best = std::max(best, entry.rank);
        radix_sort(entries_, reinterpret_cast<Entry*>(spare), size_,
                   [=](const Entry& entry) { return best - entry.rank; });
    } else {
        order(entries_, entries_ + size_, entries_, entries_ + std::min(size_, k_), kIsBetter);
    }
    if (size_ > k_) drop_the_rest();
}

void Shortlist::add(Entry entry) {
    if (size_ == capacity_) return;  // more scores than were announced
    entries_[size_++] = entry;
    if (size_ == capacity_ && size_ > k_) trim();
}

void Shortlist::trim() {
    order(entries_, entries_ + size_, entries_ + k_ - 1, entries_ + k_, kIsBetter);
    drop_the_rest();
}

void Shortlist::drop_the_rest() {
    size_ = k_;
    rank_of_bar_ = entries_[k_ - 1].rank;
    bar_ = entries_[k_ - 1].score;
}

int64_t checked_k(int64_t k, int64_t available) {
    if (k < 0) refuse(GG_ERROR_ARGUMENT, "k is ", k, "; expected 0 or more");
    return std::min(k, available);
}

}  // namespace gg::ops
