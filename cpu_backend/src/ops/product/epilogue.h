// Takes a product's sums to its result, a share at a time, while they are in the cache.
#pragma once

#include "ops/converter.h"
#include "ops/product/partition.h"

namespace gg::ops {

// Where a kernel leaves its sums: float32 rows, from a share's first row and column on. They start
// from the bias, which begins at that column too, or is null.
struct Sums {
    char* data;
    int64_t stride;
    const char* bias = nullptr;
    gg_type bias_type = GG_TYPE_F32;

    Sums from(int64_t column) const {
        return {data + bytes_of(GG_TYPE_F32, column), stride,
                bias ? bias + bytes_of(bias_type, column) : nullptr, bias_type};
    }
};

class Epilogue {
public:
    // `y` is the product's result. The product must outlive this.
    Epilogue(Caller& caller, const Product& product, const View& y);

    const Product& product() const { return product_; }
    int64_t rows() const { return y_.rows(); }
    int64_t width() const { return y_.width(); }

    // Whether the sums pass through buffers, and the room that a share of this size takes there.
    bool is_buffered() const { return buffered_; }
    static int64_t buffer_bytes(int64_t rows, int64_t columns) {
        return 2 * round_up(rows * bytes_of(GG_TYPE_F32, columns), kCacheLine);
    }

    // Writes a share of y. multiply(is_up, sums) makes the sums of the weight, or of `up`.
    template <class Multiply>
    void write(Range rows, Range columns, char* buffers, Multiply multiply) const {
        const auto make = [&](bool is_up, char* data, int64_t stride) {
            const gg_type type = (is_up ? product_.up : product_.weight).bias->type;
            const char* bias = (is_up ? up_bias_ : bias_).data();
            multiply(is_up,
                     Sums{data, stride, bias ? bias + bytes_of(type, columns.first) : bias, type});
        };
        if (!buffered_) return make(false, at(y_, rows, columns), y_.stride());
        char* other = buffers + buffer_bytes(rows.count, columns.count) / 2;
        make(false, buffers, bytes_of(GG_TYPE_F32, columns.count));
        if (product_.up.present()) make(true, other, bytes_of(GG_TYPE_F32, columns.count));
        finish(rows, columns, buffers, other);
    }

private:
    static char* at(const RowArray& array, Range rows, Range columns) {
        return array.row(rows.first) + columns.first * array.view().item_size;
    }
    void finish(Range rows, Range columns, char* sums, char* other) const;

    const Product& product_;
    RowArray y_;
    std::unique_ptr<RowArray> residual_;
    DenseVector bias_, up_bias_;
    int steps_;  // after the sums
    bool buffered_;
};

// The two callers of the partitioner. Each result has elements.
void multiply_stored(Caller& caller, const RowArray& x, const Epilogue& result);
void multiply_packed(Caller& caller, const RowArray& x, const Epilogue* results, int count);

}  // namespace gg::ops
