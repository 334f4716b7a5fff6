// Products of one x with packed weights. No cut changes a bit.
#include "ops/product/packed_plan.h"
#include "ops/product/packed_rows.h"
#include "runtime/schedule.h"

namespace gg::ops {
namespace {

class PackedProducts {
public:
    PackedProducts(const RowArray& x, const Epilogue* results, int count)
        : x_(x), results_(results), count_(count) {
        for (int i = 0, weights = 0; i < count; i++) {
            const Product& product = results[i].product();
            first_weights_[i] = weights;
            for (const gg_packed* weight : {product.weight.packed, product.up.packed}) {
                if (weight != nullptr) x_.add(*weight), weights++;
            }
            buffered_ |= results[i].is_buffered();
        }
    }

    void run(Caller& caller) const {
        const int64_t rows = results_->rows();
        if (rows > 1 && caller.threads > 1) {
            const Workload work = workload(rows);
            const Schedule plan(caller, kEagerness * work.nanoseconds);
            if (const int64_t bands = own_bands(work, x_.row_bytes(), plan.threads)) {
                return multiply(plan, Partition::in_bands(work, bands), 0, {});
            }
        }
        const int64_t most = rows_in_batch(rows, x_.row_bytes(), x_.strip_rows());
        const ScratchMemory prepared(most * x_.row_bytes());
        for (int64_t first = 0; first < rows; first += most) {
            const Workload work = workload(std::min(most, rows - first));
            x_.prepare(caller, {first, work.rows}, {prepared.data(), most});
            const Schedule plan(caller, kEagerness * work.nanoseconds);
            multiply(plan, Partition(work, plan.threads), first, {prepared.data(), most});
        }
    }

private:
    Workload workload(int64_t rows) const {
        Workload work =
            packed_workload(rows, x_.strip_rows(), x_.column_step(), x_.nanoseconds(rows));
        for (int i = 0; i < count_; i++) work.add(results_[i].width());
        return work;
    }

    // The partition's rows are x's from `first_row` on. `batch` holds them, or else each thread
    // prepares the bands that it takes.
    void multiply(const Schedule& plan, const Partition& partition, int64_t first_row,
                  PackedRows::Held batch) const {
        const int64_t rows = partition.band_rows();
        const bool own = batch.capacity == 0;
        const int64_t columns = buffered_ ? buffered_columns(rows, x_.column_step()) : INT64_MAX;
        const int64_t sums_at = packed_scratch_bytes(rows);
        const int64_t own_at = sums_at + (buffered_ ? Epilogue::buffer_bytes(rows, columns) : 0);
        const int64_t buffer_at = own_at + (own ? rows * x_.row_bytes() : 0);
        const int64_t bytes = buffer_at + (own ? x_.buffer_bytes(rows) : 0);
        plan.run(partition.units(), bytes, [&](int64_t begin, int64_t end, char* scratch) {
            const PackedRows::Held held = own ? PackedRows::Held{scratch + own_at, rows} : batch;
            partition.for_each_share(begin, end, columns, [&](const Share& share) {
                if (own && share.product == 0 && share.columns.first == 0) {
                    x_.prepare(share.rows, held, 0, scratch + buffer_at);
                }
                const Range of_held = {own ? 0 : share.rows.first, share.rows.count};
                const Range of_y = {first_row + share.rows.first, share.rows.count};
                results_[share.product].write(
                    of_y, share.columns, scratch + sums_at, [&](bool is_up, const Sums& sums) {
                        x_.multiply(first_weights_[share.product] + int{is_up}, held, of_held,
                                    share.columns, sums, scratch);
                    });
            });
        });
    }

    PackedRows x_;
    const Epilogue* results_;
    int count_;
    int first_weights_[kMostProducts];
    bool buffered_ = false;
};

}  // namespace

void multiply_packed(Caller& caller, const RowArray& x, const Epilogue* results, int count) {
    PackedProducts(x, results, count).run(caller);
}

}  // namespace gg::ops
