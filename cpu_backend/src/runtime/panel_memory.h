// The memory of packed weights. Every product reads one from end to end, which is faster on huge
// pages, so small weights share them.
#pragma once

#include <cstdint>
#include <memory>

namespace gg {

// Aligned to a cache line. Throws std::bad_alloc.
std::shared_ptr<char> allocate_panels(int64_t bytes);

// For part of a read-only map of a file. Its pages stay in the system's cache, and come back if
// they are read.
void let_go_of_mapped(const char* first, const char* end);

}  // namespace gg
