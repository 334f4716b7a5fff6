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

constexpr std::align_val_t kAlignment{kCacheLine};

PanelMemory from_heap(int64_t bytes) {
    return {static_cast<char*>(operator new(bytes, kAlignment)),
            {[](char* memory, int64_t) { operator delete(memory, kAlignment); }, bytes}};
}

#ifdef MADV_HUGEPAGE
constexpr int64_t kHugePage = int64_t{2} << 20;
constexpr int64_t kRegionBytes = 16 * kHugePage;
// A smaller weight would waste too much of its last page.
constexpr int64_t kLeastPages = 8;

void unmap(char* memory, int64_t bytes) {
    if (bytes > 0) munmap(memory, bytes);
}

// Addresses that weights take in turn. Each unmaps its own pages, so none keeps another's alive.
class Region {
public:
    // `bytes` is whole pages.
    PanelMemory take(int64_t bytes) {
        if (bytes > end_ - next_) replace(std::max(bytes, kRegionBytes));
        next_ += bytes;
        return {next_ - bytes, {unmap, bytes}};
    }

private:
    void replace(int64_t bytes) {
        void* mapped = mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (mapped == MAP_FAILED) throw std::bad_alloc();
        unmap(next_, end_ - next_);
        const auto head = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(mapped) % kHugePage);
        next_ = static_cast<char*>(mapped) + head;
        end_ = next_ + bytes;
        unmap(next_ - head, head);
        unmap(end_, kHugePage - head);
        madvise(next_, bytes, MADV_HUGEPAGE);
    }

    char* next_ = nullptr;
    char* end_ = nullptr;
};

Region region;
// Nobody waits for it, since a forked child may find it taken for ever.
std::atomic<bool> region_taken{false};
#endif

}  // namespace

PanelMemory allocate_panels(int64_t bytes) {
#ifdef MADV_HUGEPAGE
    const int64_t page = sysconf(_SC_PAGESIZE);
    if (bytes >= kLeastPages * page && !region_taken.exchange(true)) {
        struct Release {
            ~Release() { region_taken = false; }
        } const release;
        return region.take(round_up(bytes, page));
    }
#endif
    return from_heap(bytes);
}

}  // namespace gg
