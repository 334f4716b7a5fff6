// Rules out most pairs of a query and a row by their product in int8, which is several times as
// quick as in float32. Its error has a bound, so no pair that could count is lost.
//
// The queries are packed as a Q8_0 weight, and the table's rows take the place of x.
#pragma once

#include <vector>

#include "kernels/packed/table.h"
#include "kernels/search/table.h"
#include "ops/packed.h"

namespace gg::ops {

// Between these, a squared length has lost nothing, and no product with it overflows.
constexpr float kLeastSquare = 0x1p-60F;
constexpr float kMostSquare = 0x1p100F;

double square_of(const float* values, int64_t d);

class Screen {
public:
    // Rows of float32 whose width is whole blocks.
    struct Vectors {
        const char* data;
        int64_t stride;
        int64_t count;
    };
    // A pair counts only if its product is over constant + per_length * |row| + share * |row|^2.
    // Any pair may count if the constant is NaN.
    struct Bar {
        float constant;
        float per_length;
    };
    struct Pair {
        int32_t row;
        int32_t query;
    };
    struct Pairs {
        const Pair* first;  // null if there were too many to be worth listing
        int64_t count;
    };

    // For a long table, on the instructions in use now.
    static bool pays(int64_t queries, int64_t width);

    Screen(int64_t most_queries, int64_t most_rows, int64_t width);

    void take_queries(Caller& caller, Vectors queries);

    // The rest need a KernelScope, and this much scratch for each thread. Set each query's bar, and
    // then ask for the pairs that may count. They lie in scratch.
    int64_t scratch_bytes() const { return scratch_bytes_; }
    void set_bar(int64_t query, Bar bar, char* scratch) const;
    Pairs survivors(Vectors rows, const float* squares, float share, char* scratch) const;

private:
    void round_query(int64_t query, const float* values, char* blocks);
    void multiply(Vectors rows, char* scratch) const;

    int64_t width_;
    int64_t line_bytes_;  // of a float for each query
    std::unique_ptr<gg_packed> queries_;
    std::vector<float> units_;   // what a query's rounded values are multiples of
    std::vector<float> slacks_;  // the bound on its error, for a row of length 1; or NaN
    // Where things lie in scratch, after the bars and the slopes.
    int64_t products_at_, prepared_at_, pairs_at_, kernel_at_, scratch_bytes_;
};

}  // namespace gg::ops
