#include "runtime/panel_memory.h"

#include <algorithm>
#include <atomic>
#include <new>

#ifdef __linux__
#include <sys/mman.h>
#include <unistd.h>
#endif

#include "array/rows.h"

namespace gg {
namespace {

#ifdef MADV_HUGEPAGE
constexpr int64_t kHugePage = int64_t{2} << 20;
constexpr int64_t kRegionBytes = 16 * kHugePage;
// A smaller weight would waste too much of its last page.
constexpr int64_t kLeastPages = 8;

int64_t past_boundary(const char* address, int64_t boundary) {
    return static_cast<int64_t>(reinterpret_cast<uintptr_t>(address) % boundary);
}

// Addresses that weights take in turn. Each gives its own pages back, but the addresses stay until
// the last has gone: a hole would be one more of the few maps that a process may have.
class Region {
public:
    // `bytes` is whole pages.
    std::shared_ptr<char> take(int64_t bytes) {
        if (next_ == nullptr || bytes > end_ - next_) replace(std::max(bytes, kRegionBytes));
        next_ += bytes;
        const std::shared_ptr<char> map = next_ == end_ ? std::move(map_) : map_;
        return {next_ - bytes, [map, bytes](char* weight) {
                    // Or else the system would fill the gap again, to make a huge page of it.
                    madvise(map.get(), weight + bytes - map.get(), MADV_NOHUGEPAGE);
                    madvise(weight, bytes, MADV_DONTNEED);
                }};
    }

private:
    void replace(int64_t bytes) {
        const int64_t padded = bytes + kHugePage;
        void* mapped =
            mmap(nullptr, padded, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (mapped == MAP_FAILED) throw std::bad_alloc();
        std::shared_ptr<char> map(static_cast<char*>(mapped),
                                  [padded](char* first) { munmap(first, padded); });
        // The old region's last huge page may reach past its last weight.
        if (map_) madvise(next_, end_ - next_, MADV_DONTNEED);
        map_ = std::move(map);
        next_ = map_.get() + kHugePage - past_boundary(map_.get(), kHugePage);
        end_ = next_ + bytes;
        madvise(next_, bytes, MADV_HUGEPAGE);
    }

    std::shared_ptr<char> map_;
    char* next_ = nullptr;
    char* end_ = nullptr;
};

// Nobody waits for it, since a forked child may find it taken for ever.
std::atomic<bool> region_taken{false};
#endif

}  // namespace

std::shared_ptr<char> allocate_panels(int64_t bytes) {
#ifdef MADV_HUGEPAGE
    const int64_t page = sysconf(_SC_PAGESIZE);
    if (bytes >= kLeastPages * page && !region_taken.exchange(true)) {
        struct Release {
            ~Release() { region_taken = false; }
        } const release;
        static auto* const region = new Region;  // a thread may still pack at exit
        return region->take(round_up(bytes, page));
    }
#endif
    static constexpr std::align_val_t kAlignment{kCacheLine};
    return {static_cast<char*>(operator new(bytes, kAlignment)),
            [](char* memory) { operator delete(memory, kAlignment); }};
}

void let_go_of_mapped([[maybe_unused]] const char* first, [[maybe_unused]] const char* end) {
#ifdef MADV_HUGEPAGE
    first -= past_boundary(first, sysconf(_SC_PAGESIZE));
    madvise(const_cast<char*>(first), end - first, MADV_DONTNEED);
#endif
}

}  // namespace gg
