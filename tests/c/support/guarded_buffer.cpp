#include "support/guarded_buffer.h"

#include <cstdio>
#include <cstdlib>

#ifdef _WIN32
#include <windows.h>
#else
#include <sys/mman.h>
#endif

namespace gg::test {
namespace {

constexpr int64_t kGuardBytes = 65536;  // a whole number of pages everywhere

// Mapping is slow under an emulator, so buffers of the least size are used again.
constexpr int kMostSpares = 16;
char* spares[kMostSpares];
int spare_count = 0;

#ifdef _WIN32
char* map_between_guards(int64_t bytes) {
    void* all = VirtualAlloc(nullptr, bytes + 2 * kGuardBytes, MEM_RESERVE, PAGE_NOACCESS);
    if (!all) return nullptr;
    char* inside = static_cast<char*>(all) + kGuardBytes;
    return VirtualAlloc(inside, bytes, MEM_COMMIT, PAGE_READWRITE) ? inside : nullptr;
}

void unmap_with_guards(char* inside, int64_t) { VirtualFree(inside - kGuardBytes, 0, MEM_RELEASE); }
#else
char* map_between_guards(int64_t bytes) {
    void* all = mmap(nullptr, bytes + 2 * kGuardBytes, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (all == MAP_FAILED) return nullptr;
    char* inside = static_cast<char*>(all) + kGuardBytes;
    return mprotect(inside, bytes, PROT_READ | PROT_WRITE) == 0 ? inside : nullptr;
}

void unmap_with_guards(char* inside, int64_t bytes) {
    munmap(inside - kGuardBytes, bytes + 2 * kGuardBytes);
}
#endif

}  // namespace

GuardedBuffer::GuardedBuffer(int64_t least_bytes) {
    const int64_t bytes = (least_bytes / kGuardBytes + 1) * kGuardBytes;
    if (bytes == kGuardBytes && spare_count > 0) {
        begin_ = spares[--spare_count];
    } else {
        begin_ = map_between_guards(bytes);
    }
    if (!begin_) {
        std::perror("can't map a guarded buffer");
        std::exit(EXIT_FAILURE);
    }
    end_ = begin_ + bytes;
}

GuardedBuffer::~GuardedBuffer() {
    if (end_ - begin_ == kGuardBytes && spare_count < kMostSpares) {
        spares[spare_count++] = begin_;
    } else {
        unmap_with_guards(begin_, end_ - begin_);
    }
}

}  // namespace gg::test
