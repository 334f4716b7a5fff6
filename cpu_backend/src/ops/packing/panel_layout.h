// Moving a weight's rows into the panels that kernels/packed/table.h describes, and out again.
#pragma once

#include "array/view.h"

namespace gg {

// A row is a run of units: ggml's blocks, floats, or pairs of bf16.
class PanelLayout {
public:
    explicit PanelLayout(gg_type type);

    // For rows of k values, with their padding.
    int64_t panel_bytes(int64_t k) const;

    // `bytes` of each of a panel's rows, which are whole units and lie `stride` apart.
    void interleave(const char* rows, int64_t stride, int64_t bytes, char* panel) const;
    // The same for some of them, the first of which goes to `rows`.
    void separate(const char* panel, Range lanes, int64_t bytes, char* rows, int64_t stride) const;

private:
    enum class BitMove { kNone, kDealBits, kDealPairs, kSigns };
    using Rearrangement = void (*)(char* block, Range lanes);

    template <class Move>
    void for_each_field(int64_t bytes, Move move) const;
    void separate_fields(const char* panel, Range lanes, int64_t bytes, char* rows,
                         int64_t stride) const;

    gg_type type_;
    int64_t unit_bytes_;
    // These bytes of a block are fields of four. Those around them are fields of two, or a lone
    // one.
    int64_t first_word_ = 0, end_of_words_ = 0;
    // In some of those of four, bits move.
    Range moved_ = {0, 0};
    BitMove move_ = BitMove::kNone;
    Rearrangement to_panel_ = nullptr, from_panel_ = nullptr;  // null if its codes stay as they are
};

}  // namespace gg
