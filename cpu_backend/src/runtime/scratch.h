// Uninitialised working memory for one call.
#pragma once

#include <cstdint>
#include <memory>
#include <new>

namespace gg {

class ScratchMemory {
public:
    explicit ScratchMemory(int64_t bytes)
        : memory_(bytes > 0 ? new (std::nothrow) char[bytes + kAlignment] : nullptr),
          failed_(bytes > 0 && !memory_) {}

    bool failed() const { return failed_; }

    // Aligned to a cache line.
    char* data() const {
        return memory_.get() + (-reinterpret_cast<uintptr_t>(memory_.get()) % kAlignment);
    }

private:
    static constexpr int64_t kAlignment = 64;
    std::unique_ptr<char[]> memory_;
    bool failed_;
};

}  // namespace gg
