// Packed weights.
#pragma once

#include <gg/cpu.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "ops/caller.h"

// An (n, k) weight, or a stack of them, in the panels of kernels/packed/table.h. Each of a stack
// begins a panel. It never changes once it is made, and only gg_cpu_packed_free may delete it.
struct gg_packed {
    static constexpr int64_t kPanelRows = 16;

    gg_type type;  // as it is stored
    gg_compute compute;
    int ndim;
    int64_t shape[3] = {};
    int64_t panel_bytes = 0;
    int64_t bytes = 0;
    std::shared_ptr<char> panels = nullptr;
    // The experts on which "int8" could miss its bound, in order. They are multiplied as "float32".
    std::vector<int64_t> in_float32 = {};

    gg::Shape dimensions() const { return {ndim, shape}; }
    int64_t experts() const { return ndim == 3 ? shape[0] : 1; }
    int64_t n() const { return shape[ndim - 2]; }
    int64_t k() const { return shape[ndim - 1]; }
    int64_t panels_each() const { return gg::divide_up(n(), kPanelRows); }
    bool needs_float32(int64_t expert) const {
        return std::binary_search(in_float32.begin(), in_float32.end(), expert);
    }
    char* panel(int64_t index) const { return panels.get() + index * panel_bytes; }
};

namespace gg::ops {

// The caller owns `packed`. If the weight `is_mapped` read-only from a file, its pages leave this
// process's memory as they are packed.
void pack(Caller& caller, const View& weight, bool is_mapped, gg_compute compute,
          gg_packed*& packed);

// Writes the weight as dense rows of its stored type.
void unpack(Caller& caller, const gg_packed& packed, char* rows);

void get_packed_rows(Caller& caller, const gg_packed& table, const View& ids, gg_type to,
                     Output& output);

}  // namespace gg::ops
