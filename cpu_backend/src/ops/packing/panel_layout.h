// Moving a weight's rows into the panels that kernels/packed/table.h describes, and out again.
#pragma once

#include <gg/base.h>

#include <cstdint>

namespace gg {

// A row is a run of units: ggml's blocks, floats, or pairs of bf16.
class PanelLayout {
public:
    explicit PanelLayout(gg_type type);

    // For rows of k values, with their padding.
    int64_t panel_bytes(int64_t k) const;

    // `bytes` of each of a panel's rows, which are whole units and lie `stride` apart.
    void interleave(const char* rows, int64_t stride, int64_t bytes, char* panel) const;
    void separate(const char* panel, int64_t bytes, char* rows, int64_t stride) const;

private:
    template <class Move>
    void for_each_field(int64_t bytes, Move move) const;
    void separate_fields(const char* panel, int64_t bytes, char* rows, int64_t stride) const;

    gg_type type_;
    int64_t unit_bytes_;
    // These bytes of a unit are fields of four. Those around them are fields of two, or a lone one.
    int64_t first_word_ = 0;
    int64_t end_of_words_;
};

}  // namespace gg
