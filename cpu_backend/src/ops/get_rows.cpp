#include "array/row_pieces.h"
#include "ops/cast.h"
#include "ops/converter.h"
#include "ops/ids.h"
#include "runtime/schedule.h"

namespace gg::ops {
namespace {

[[gnu::noinline]] void look_up(Caller& caller, const View& table, const View& ids, const View& z) {
    const Ids list(ids);
    const int64_t table_rows = table.shape[0];
    list.require_below(table_rows);
    if (z.count == 0) return;

    constexpr double kNanosecondsToFindRow = 20;
    const int64_t bytes = ids.count * (table.bytes() / table_rows) + z.bytes();
    const Schedule plan(
        caller, moving(bytes) + kNanosecondsToFindRow * static_cast<double>(ids.count), bytes);
    const Converter converter(table.type, z.type);
    const RowPieces pieces(table, 1, z, ids.ndim, plan.stream);
    const RowArray& from = pieces.from();
    const RowArray& to = pieces.to();
    plan.run(ids.count, pieces.scratch_bytes(), [&](int64_t begin, int64_t end, char* scratch) {
        list.in_batches(begin, end, table_rows, [&](const int64_t* batch, Range rows) {
            if (from.has_dense_rows() && to.is_matrix()) {
                return converter.gather({table.data, nullptr, to.row(rows.first), to.width(),
                                         rows.count, from.stride(), 0, to.stride(), plan.stream},
                                        batch);
            }
            for (int64_t i = 0; i < rows.count; i++) {
                for (int64_t piece = 0; piece < pieces.pieces_per_row(); piece++) {
                    pieces.convert(batch[i], rows.first + i, piece, scratch, converter);
                }
            }
        });
    });
}

[[gnu::noinline]] const View& make_result(const View& table, const View& ids, gg_type to,
                                          Output& output) {
    const OwnedShape table_shape = table.value_shape();
    if (table.ndim < (is_float_type(table.type) ? 1 : 2)) {
        refuse(GG_ERROR_ARGUMENT, "table has shape ", Shape(table_shape),
               ", which has no rows to look up");
    }
    return make_rows(table_shape, ids, to, output);
}

}  // namespace

void get_rows(Caller& caller, const View& table, const View& ids, gg_type to, Output& output) {
    require_type("table", table, kFloatsOrBlocks);
    look_up(caller, table, ids, make_result(table, ids, to, output));
}

}  // namespace gg::ops
