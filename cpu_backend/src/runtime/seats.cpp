#include "runtime/seats.h"

namespace gg {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr int64_t kMostKeptBytes = 0;  // a larger block would hide a write past the end
#else
constexpr int64_t kMostKeptBytes = int64_t{1} << 20;  // for each seat
#endif

}  // namespace

std::atomic<Seats::List*> Seats::kept{nullptr};

Seats::Seats(int workers, int64_t tasks, int64_t scratch_bytes)
    : seats_(kept.exchange(nullptr)),
      workers_(workers),
      oversized_(scratch_bytes > kMostKeptBytes) {
    if (!seats_) seats_ = std::make_unique<List>();
    if (static_cast<int>(seats_->size()) < workers) seats_->resize(workers);
    for (int worker = 0; worker < workers; worker++) {
        Seat& seat = (*seats_)[worker];
        const Range share = part_of(tasks, workers, worker);
        seat.share.store({static_cast<int32_t>(share.first), static_cast<int32_t>(share.end())},
                         std::memory_order_relaxed);
        seat.victim = 0;
        if (seat.scratch_bytes >= scratch_bytes) continue;
        seat.scratch = ScratchMemory(scratch_bytes);
        seat.scratch_bytes = scratch_bytes;
    }
}

Seats::~Seats() {
    if (!oversized_) seats_.reset(kept.exchange(seats_.release()));
}

void Seats::release_kept() { delete kept.exchange(nullptr); }

int64_t Seats::take_task(int worker) {
    // Shares only shrink, so one that was empty needs no second look.
    for (int& victim = (*seats_)[worker].victim; victim < workers_ && !all_taken_; victim++) {
        std::atomic<Share>& share = (*seats_)[(worker + victim) % workers_].share;
        for (Share was = share; was.first < was.end;) {
            const bool own = victim == 0;
            const Share rest = {was.first + int{own}, was.end - int{!own}};
            if (share.compare_exchange_weak(was, rest)) return own ? was.first : rest.end;
        }
    }
    if (!all_taken_) all_taken_ = true;
    return kNoTask;
}

}  // namespace gg
