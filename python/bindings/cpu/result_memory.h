// The memory of large results. Fresh pages cost several times what a conversion does, so they are
// huge pages where the system has them, and freed ones are kept for the next result.
#pragma once

#include <cstdint>

namespace gg {

int64_t kept_bytes();
void release_kept_memory();

}  // namespace gg
