#include "runtime/thread_pool.h"

#include <array>
#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

#include "array/rows.h"
#include "ops/caller.h"

#ifndef _WIN32
#include <pthread.h>
#endif

namespace gg {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kSlots = 16;  // further callers at one time work alone
constexpr int kNoSlot = -1;
constexpr int kWokenByEach = 2;
// A spin takes about 40 ns. With a CPU for each thread, the caller outwaits a usual task: another
// program that it yields to would keep the core for milliseconds.
constexpr int kFewSpins = 64;
constexpr int kManySpins = 8192;

// Returns whether `ready` came true in time. If not, it has offered the core to any thread that
// waits for one, which may be the one that we wait for.
template <class Ready>
bool spin_or_yield(int spins, const Ready& ready) {
    for (int i = 0; i < spins; i++) {
        if (ready()) return true;
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("yield");
#endif
    }
    std::this_thread::yield();
    return false;
}

// The workers from `first` up to `end` are invited to a job.
struct alignas(4) Offer {
    int16_t first;
    int16_t end;

    bool invites(int worker) const { return first <= worker && worker < end; }
    bool operator==(Offer other) const { return first == other.first && end == other.end; }
};
constexpr Offer kFree = {0, 0};
constexpr Offer kClosed = {1, 1};  // its caller still waits for those who came

// A caller posts an offer in a slot, and closes it once no task is left to start. It then waits
// only for the workers who came, and so never for one that is slow to wake. Idle workers poll one
// line that nobody writes between calls, and each writes only a line of its own.
class Pool final : public Executor {
public:
    void run(int workers, Job& job) override {
        const Offer offer = offer_for(workers - 1);
        const int slot = take_slot();
        if (slot != kNoSlot) {
            jobs_[slot] = &job;
            offers_[slot] = offer;
            wake_some(offer);
        }
        while (job.step(0)) continue;
        if (slot == kNoSlot) return;
        offers_[slot] = kClosed;
        const int spins = offer.end < cpus_ ? kManySpins : kFewSpins;
        // There are no workers if a signal's handler has forked, and this is the child.
        for (int i = offer.first; i < std::min<int>(offer.end, started_); i++) {
            while (!spin_or_yield(spins, [&] { return workers_[i]->slot != slot; })) continue;
        }
        offers_[slot] = kFree;
    }

private:
    struct alignas(kCacheLine) Worker {
        std::atomic<int> slot{kNoSlot};  // while this names a slot, its job stays alive
        std::mutex mutex;
        std::condition_variable woken;
    };

    int take_slot() {
        for (int slot = 0; slot < kSlots; slot++) {
            Offer expected = kFree;
            if (offers_[slot].compare_exchange_strong(expected, kClosed)) return slot;
        }
        return kNoSlot;
    }

    // A lone caller always gets the first workers. Others get idle ones as far as there are any.
    Offer offer_for(int helpers) {
        if (started_ < helpers) start_workers(helpers);
        const int size = started_;
        int end = 0;
        for (const std::atomic<Offer>& other : offers_) {
            if (const Offer open = other; open.first < open.end) end = std::max<int>(end, open.end);
        }
        end = std::min(end + helpers, size);
        return {static_cast<int16_t>(std::max(end - helpers, 0)), static_cast<int16_t>(end)};
    }

    void start_workers(int wanted) {
        const std::lock_guard<std::mutex> lock(starting_);
        if (cpus_ == 0) cpus_ = static_cast<int>(std::thread::hardware_concurrency());
        try {
            for (int index = started_; index < wanted; index = ++started_) {
                workers_[index] = std::make_unique<Worker>();
                std::thread([this, index] { serve(index); }).detach();
            }
        } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): fewer threads will do
        }
    }

    // Everyone who joins a job does this, so the number awake doubles at each turn.
    void wake_some(Offer offer) {
        for (int i = offer.first, woken = 0; i < offer.end && woken < kWokenByEach; i++) {
            if (!asleep_[i] || !asleep_[i].exchange(false)) continue;
            // Waits out a worker that has seen its flag but isn't asleep yet.
            std::unique_lock<std::mutex>(workers_[i]->mutex).unlock();
            workers_[i]->woken.notify_one();
            woken++;
        }
    }

    // Workers who have several invitations are dealt out among them.
    int choose_slot(int index) const {
        std::array<int8_t, kSlots> inviting;
        int count = 0;
        for (int8_t slot = 0; slot < kSlots; slot++) {
            if (offers_[slot].load().invites(index)) inviting[count++] = slot;
        }
        return count == 0 ? kNoSlot : inviting[index % count];
    }

    int wait_for_slot(int index) {
        int slot = kNoSlot;
        const auto invited = [&] { return (slot = choose_slot(index)) != kNoSlot; };
        for (;;) {
            const auto deadline = Clock::now() + kSpinTime;
            while (Clock::now() < deadline) {
                if (spin_or_yield(kFewSpins, invited)) return slot;
            }
            std::unique_lock<std::mutex> lock(workers_[index]->mutex);
            asleep_[index] = true;
            if (invited()) asleep_[index] = false;
            workers_[index]->woken.wait(lock, [&] { return !asleep_[index]; });
        }
    }

    [[noreturn]] void serve(int index) {
        Worker& self = *workers_[index];
        for (;; self.slot = kNoSlot) {
            const int slot = wait_for_slot(index);
            self.slot = slot;
            const Offer offer = offers_[slot];
            if (!offer.invites(index)) continue;
            wake_some(offer);
            bool more = true;
            while (more && choose_slot(index) == slot) {
                more = jobs_[slot]->step(index - offer.first + 1);
            }
            if (!more && offers_[slot].load() == offer) offers_[slot] = kClosed;
        }
    }

    alignas(kCacheLine) std::array<std::atomic<Offer>, kSlots> offers_ = {};
    std::array<Job*, kSlots> jobs_ = {};
    std::array<std::atomic<bool>, kMaxThreads> asleep_ = {};
    std::array<std::unique_ptr<Worker>, kMaxThreads> workers_;
    std::atomic<int> started_{0};
    std::atomic<int> cpus_{0};
    std::mutex starting_;
};

// Never destroyed, since workers may outlive main. A forked child has none of them, and starts
// anew.
alignas(Pool) char pool_storage[sizeof(Pool)];

Pool* start_pool() noexcept {
#ifndef _WIN32
    pthread_atfork(nullptr, nullptr, [] { new (pool_storage) Pool; });
#endif
    return new (pool_storage) Pool;
}

Pool* const pool = start_pool();

}  // namespace

Executor& thread_pool() { return *pool; }

}  // namespace gg
