// A product with a weight that is read where it lies. Operands that kernels can't read are
// buffered.
//
// The form of the product, and so each of its bits, follows from the shapes and layouts of x and
// the weight. No cut changes it.
#include "ops/product/epilogue.h"
#include "ops/product/stored_weight.h"
#include "runtime/kernel_scope.h"
#include "runtime/schedule.h"

namespace gg::ops {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);
constexpr int64_t kLeastBandRows = 48;
static_assert(kLeastBandRows >= kLeastTiledRows);
constexpr int64_t kMostBandValues = int64_t{1} << 22;  // of x, so that a unit stays short
constexpr int64_t kSliceDepth = 192;
constexpr int64_t kLongestSlicedRow = 16384;
constexpr int64_t kLeastSlicedWeights = int64_t{1} << 18;
constexpr int64_t kBufferRows = StoredWeight::kBufferRows;

class StoredProduct {
public:
    StoredProduct(const RowArray& x, const Epilogue& result)
        : x_(x), weight_(*result.product().weight.stored), result_(result), whole_(weight_.job()) {
        whole_.x = x.view().data;
        whole_.x_stride = x.stride();
        whole_.m = result.rows();
        buffers_x_ = whole_.k > 0 && (x.view().type != GG_TYPE_F32 || !x.is_matrix());
        if (buffers_x_ && x.view().count * kFloatBytes <= StoredWeight::kBufferBytes)
            widen_all_of_x();
        buffers_ = buffers_x_ || weight_.needs_buffer();
    }

    void run(Caller& caller) const {
        const double weights = static_cast<double>(whole_.n) * static_cast<double>(whole_.k);
        const double nanoseconds =
            weights * (StoredWeight::kNanosecondsToFetch +
                       StoredWeight::kNanosecondsPerRow * static_cast<double>(whole_.m));
        Workload work = {whole_.m,   1, kLeastBandRows, kBufferRows, StoredWeight::kColumnStep,
                         nanoseconds};
        const Schedule plan(caller, nanoseconds);
        prefers_slices() ? run_sliced(plan, work) : run_whole(plan, work);
    }

private:
    void widen_all_of_x() {
        whole_.x_stride = whole_.k * kFloatBytes;
        wide_x_ = ScratchMemory(whole_.m * whole_.x_stride);
        whole_.x = wide_x_.data();
        buffers_x_ = false;
        const KernelScope scope;
        read_as_float32(x_, {0, whole_.m}, {0, whole_.k}, wide_x_.data(), whole_.x_stride);
    }

    const char* x_at(int64_t row, int64_t value) const {
        return whole_.x + row * whole_.x_stride + value * kFloatBytes;
    }

    Linear part(const Share& share, Range depth, const Sums& sums) const {
        Linear job = whole_;
        weight_.choose(job, share.columns, depth);
        job.x = x_at(share.rows.first, depth.first);
        job.m = share.rows.count;
        aim(job, sums);
        return job;
    }

    void run_whole(const Schedule& plan, Workload& work) const {
        const bool small_shares = buffers_ || result_.is_buffered();
        if (!small_shares && whole_.m > kBufferRows) {
            work.most_rows = std::max(kBufferRows, kMostBandValues / (whole_.k + 1));
        }
        work.add(whole_.n);
        const Partition partition(work, plan.threads);
        const int64_t buffers_at = scratch_bytes(whole_);
        const int64_t sums_at = buffers_at + (buffers_ ? StoredWeight::kBuffersBytes : 0);
        const int64_t sums_bytes =
            result_.is_buffered() ? Epilogue::buffer_bytes(partition.band_rows(), kBufferRows) : 0;
        const int64_t columns = small_shares ? kBufferRows : whole_.n;
        plan.run(partition.units(), sums_at + sums_bytes,
                 [&](int64_t begin, int64_t end, char* scratch) {
                     partition.for_each_share(begin, end, columns, [&](const Share& share) {
                         result_.write(share.rows, share.columns, scratch + sums_at,
                                       [&](bool, const Sums& sums) {
                                           if (buffers_)
                                               return multiply_buffered(share, sums, scratch,
                                                                        scratch + buffers_at);
                                           weight_.multiply(part(share, {0, whole_.k}, sums),
                                                            scratch);
                                       });
                     });
                 });
    }

    void multiply_buffered(const Share& share, const Sums& total, char* scratch,
                           char* buffers) const {
        const auto supply_x = [&](Linear& job, Range values, char* buffer) {
            job.x = buffers_x_ ? buffer : x_at(share.rows.first, values.first);
            job.x_stride = buffers_x_ ? values.count * kFloatBytes : whole_.x_stride;
            if (buffers_x_) read_as_float32(x_, share.rows, values, buffer, job.x_stride);
        };
        weight_.multiply_in_slices(share.rows.count, share.columns, StoredWeight::kBufferColumns,
                                   total, scratch, buffers, supply_x);
    }

    // Memory is slow to deliver parts of short rows, so threads take whole rows of a (k, n) weight.
    bool prefers_slices() const {
        return whole_.transposed && whole_.m < kLeastBatchedRows && !buffers_ &&
               whole_.n <= kLongestSlicedRow && whole_.k >= 2 * kSliceDepth &&
               whole_.n * whole_.k >= kLeastSlicedWeights;
    }

    // Each slice along k is a product of its own. The first makes the sums, and the rest join them.
    void run_sliced(const Schedule& plan, Workload& work) const {
        const int64_t slices = std::min<int64_t>(whole_.k / (2 * kSliceDepth) * 2, kMostProducts);
        for (int64_t i = 0; i < slices; i++) work.add(whole_.n);
        const Partition partition(work, plan.threads);
        const int64_t stride = whole_.n * kFloatBytes;
        const int64_t buffer_bytes = Epilogue::buffer_bytes(whole_.m, whole_.n);
        const ScratchMemory memory(buffer_bytes + (slices - 1) * whole_.m * stride);
        const auto later = [&](int64_t slice) {
            return Sums{memory.data() + buffer_bytes + (slice - 1) * whole_.m * stride, stride};
        };
        const KernelScope scope;
        result_.write({0, whole_.m}, {0, whole_.n}, memory.data(), [&](bool, const Sums& total) {
            plan.run(partition.units(), 0, [&](int64_t begin, int64_t end, char*) {
                partition.for_each_share(begin, end, whole_.n, [&](const Share& share) {
                    const Sums sums = share.product == 0 ? total : later(share.product);
                    weight_.multiply(part(share, part_of(whole_.k, slices, share.product),
                                          sums.from(share.columns.first)),
                                     nullptr);
                });
            });
            for (int64_t i = 1; i < slices; i++) add_sums(total, later(i), whole_.m, whole_.n);
        });
    }

    const RowArray& x_;
    StoredWeight weight_;
    const Epilogue& result_;
    Linear whole_;
    ScratchMemory wide_x_;
    bool buffers_x_;
    bool buffers_;
};

}  // namespace

void multiply_stored(Caller& caller, const RowArray& x, const Epilogue& result) {
    StoredProduct(x, result).run(caller);
}

}  // namespace gg::ops
