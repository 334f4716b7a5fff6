// How products are shared out, on more cores than a test's machine has.
#include <cinttypes>
#include <vector>

#include "ops/product/packed_plan.h"
#include "suites/suites.h"
#include "support/random.h"

namespace gg::test {
namespace {

using ops::Partition;
using ops::Share;
using ops::Workload;

// The outputs that each thread starts with: a run of the units, as the pool deals them.
std::vector<int64_t> outputs_by_thread(const Partition& partition, int threads) {
    std::vector<int64_t> outputs(threads);
    const int64_t workers = std::min<int64_t>(threads, partition.units());
    for (int64_t worker = 0; worker < workers; ++worker) {
        const Range units = part_of(partition.units(), workers, worker);
        partition.for_each_share(units.first, units.end(), INT64_MAX, [&](const Share& share) {
            outputs[worker] += share.rows.count * share.columns.count;
        });
    }
    return outputs;
}

void test_layer(const std::vector<int64_t>& widths, int64_t k, int64_t rows, int threads,
                const PackedMethod& method) {
    const Case scope(text("%" PRId64 " rows, n from %" PRId64 ", k %" PRId64 ", %d threads", rows,
                          widths[0], k, threads));
    const int64_t strip = ops::even_share(rows, method.most_strip_rows);
    const int64_t row_bytes = k / kPlainBlock * method.prepared_bytes;
    int64_t columns = 0;
    for (const int64_t width : widths) columns += width;
    const auto workload = [&](int64_t count) {
        Workload work = ops::packed_workload(count, strip, method.column_step,
                                             0.004 * double(count * columns * k));
        for (const int64_t width : widths) work.add(width);
        return work;
    };
    const int64_t own = ops::own_bands(workload(rows), row_bytes, threads);
    const int64_t batch = own > 0 ? rows : ops::rows_in_batch(rows, row_bytes, strip);
    GG_EXPECT(own > 0 || batch * row_bytes <= 4608 << 10);

    const int64_t panels = columns / kPanelRows;
    for (int64_t first = 0; first < rows; first += batch) {
        const Workload work = workload(std::min(batch, rows - first));
        const Partition partition =
            own > 0 ? Partition::in_bands(work, own) : Partition(work, threads);
        const std::vector<int64_t> outputs = outputs_by_thread(partition, threads);
        const int64_t most = *std::max_element(outputs.begin(), outputs.end());
        // Where the panels are too few for a fair share, none has more than it must.
        const bool is_fair = double(most) <= 1.25 * double(work.rows * columns) / threads;
        if (!is_fair && (rows > 8 || most > divide_up(panels, threads) * kPanelRows * rows)) {
            fail(
                text("a thread has %" PRId64 " of %" PRId64 " outputs", most, work.rows * columns));
        }
        const int64_t band = partition.band_rows();
        const int64_t sums = 2 * band * ops::buffered_columns(band, method.column_step) * 4;
        GG_EXPECT(packed_scratch_bytes(band) + sums + (own > 0 ? band * row_bytes : 0) <=
                  1536 << 10);
    }
}

void test_models() {
    const struct {
        std::vector<int64_t> widths;
        int64_t k;
    } layers[] = {
        // SmolLM2-135M
        {{576, 192, 192}, 576},
        {{576}, 576},
        {{192}, 576},
        {{1536}, 576},
        {{576}, 1536},
        {{49152}, 576},
        // Llama-3-8B
        {{4096, 1024, 1024}, 4096},
        {{4096}, 4096},
        {{1024}, 4096},
        {{14336}, 4096},
        {{4096}, 14336},
        {{128256}, 4096},
    };
    for (const PackedMethod* method :
         {kernels().packed_int8.method(GG_TYPE_Q4_0), kernels().packed_int8.method(GG_TYPE_Q6_K)}) {
        for (const auto& [widths, k] : layers) {
            for (const int threads : {2, 16, 32, 64}) {
                for (const int64_t rows : {1, 8, 512})
                    test_layer(widths, k, rows, threads, *method);
            }
        }
    }
}

void test_one_short_row_feeds_many_threads() {
    const Case scope("one row, n 576, 32 threads");
    Workload work = ops::packed_workload(1, 1, kWidestTile, 1e6);
    work.add(576);
    const std::vector<int64_t> outputs = outputs_by_thread(Partition(work, 32), 32);
    GG_EXPECT(*std::min_element(outputs.begin(), outputs.end()) > 0);
}

void test_every_output_is_made_once() {
    Random random(7);
    for (int trial = 0; trial < (quick_run ? 10 : 400); ++trial) {
        const Case scope(text("trial %d", trial));
        const int64_t rows = 1 + random.below(trial % 2 == 0 ? 300 : 9);
        const int64_t strip = 1 + random.below(12);
        Workload work = ops::packed_workload(rows, strip, trial % 3 == 0 ? 96 : 64,
                                             double(int64_t{1} << random.below(32)));
        std::vector<std::vector<char>> made(1 + random.below(3));
        for (auto& outputs : made) {
            work.add(1 + random.below(300));
            outputs.resize(rows * work.widths[work.products - 1]);
        }
        const Partition partition(work, int(1 + random.below(64)));
        const int64_t most_columns = kWidestTile * (1 + random.below(3));
        for (int64_t begin = 0, end = 0; begin < partition.units(); begin = end) {
            end = std::min(partition.units(), begin + 1 + random.below(3));
            partition.for_each_share(begin, end, most_columns, [&](const Share& share) {
                GG_EXPECT(share.rows.first % strip == 0 && share.columns.first % kPanelRows == 0);
                GG_EXPECT(share.rows.count > 0 && share.rows.count <= partition.band_rows());
                GG_EXPECT(share.columns.count > 0 && share.columns.count <= most_columns);
                for (int64_t row = share.rows.first; row < share.rows.end(); ++row) {
                    for (int64_t at = share.columns.first; at < share.columns.end(); ++at) {
                        made[share.product].at(row * work.widths[share.product] + at)++;
                    }
                }
            });
        }
        for (const auto& outputs : made) {
            GG_EXPECT(std::all_of(outputs.begin(), outputs.end(), [](char n) { return n == 1; }));
        }
    }
}

}  // namespace

void test_partition() {
    test_models();
    test_one_short_row_feeds_many_threads();
    test_every_output_is_made_once();
}

}  // namespace gg::test
