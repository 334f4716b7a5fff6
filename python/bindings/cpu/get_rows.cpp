// gg.cpu.get_rows
#include "cpu/functions.h"
#include "dispatch/dispatch.h"
#include "operand.h"
#include "ops/converter.h"
#include "row_pieces.h"

namespace gg {
namespace {

// Ids of any integer type and layout, read in batches so that they need no converted copy.
class Ids {
public:
    static constexpr int64_t kBatch = 512;

    explicit Ids(const Operand& ids)
        : list_(ids, 0), is_signed_(PyArray_ISSIGNED(ids.array.array())) {}

    // Calls use(ids, position of the first, count) for each batch of [begin, end).
    template <class Use>
    void in_batches(int64_t begin, int64_t end, Use use) const {
        for (int64_t first = begin; first < end; first += kBatch) {
            const int64_t count = std::min(kBatch, end - first);
            int64_t batch[kBatch];
            read(first, count, batch);
            use(batch, first, count);
        }
    }

private:
    template <class Signed>
    void widen(int64_t first, int64_t count, int64_t* batch) const {
        Signed narrow[kBatch];
        list_.read({0, 1}, {first, count}, reinterpret_cast<char*>(narrow));
        for (int64_t i = 0; i < count; i++) {
            const auto unsigned_id = static_cast<std::make_unsigned_t<Signed>>(narrow[i]);
            batch[i] = is_signed_ ? int64_t{narrow[i]} : static_cast<int64_t>(unsigned_id);
        }
    }

    void read(int64_t first, int64_t count, int64_t* batch) const {
        switch (list_.item_size()) {
            case 1:
                return widen<int8_t>(first, count, batch);
            case 2:
                return widen<int16_t>(first, count, batch);
            case 4:
                return widen<int32_t>(first, count, batch);
            default:
                return widen<int64_t>(first, count, batch);
        }
    }

    RowArray list_;
    bool is_signed_;
};

Operand take_ids(const Call& call, PyObject* value, int64_t rows) {
    Operand ids = PyArray_CheckExact(value)
                      ? Operand(Ref::share(value))
                      : Operand(call_intake("as_ids", "OL", value, static_cast<long long>(rows)));
    if (!PyArray_ISINTEGER(ids.array.array())) {
        fail(PyExc_TypeError,
             "%s: ids is %S; expected an integer type. Convert it with ids.astype(int), or a mask "
             "with np.flatnonzero(ids)",
             call.function, PyArray_DESCR(ids.array.array()));
    }
    bool valid = true;
    Ids(ids).in_batches(0, ids.count, [&](const int64_t* batch, int64_t, int64_t count) {
        for (int64_t i = 0; i < count; i++) valid &= batch[i] >= 0 && batch[i] < rows;
    });
    if (!valid) call_intake("check_ids", "OL", ids.array.get(), static_cast<long long>(rows));
    return ids;
}

constexpr Signature kGetRows = {"get_rows",
                                {"table", "ids", "dtype", "out"},
                                2,
                                2,
                                3,
                                R"(get_rows($module, table, ids, /, dtype='float32', *, out=None)
--

Look up rows of a float array or a gg.Quantized, and convert them in the same pass.

The result has the shape ids.shape + table.shape[1:], and the values that cast gives. Only those
rows are read. An id outside the table is an IndexError, and so is a negative one.

>>> table = np.arange(6, dtype=np.float16).reshape(3, 2)
>>> gg.cpu.get_rows(table, [2, 0]).tolist()
[[4.0, 5.0], [0.0, 1.0]]
)"};

Ref get_rows(const Call& call) {
    Operand table = input(call, "table", call[0], kFloatsOrBlocks);
    const OwnedShape table_shape = table.value_shape();
    if (table.ndim < (is_float_type(table.type) ? 1 : 2)) {
        fail(PyExc_ValueError, "get_rows: table has shape %R, which has no rows to look up",
             Shape(table_shape).tuple().get());
    }
    const Dtype dtype = call[2] ? parse_dtype(call.function, call[2]) : Dtype{GG_TYPE_F32};
    const int64_t table_rows = table.shape[0];
    Operand ids = take_ids(call, call[1], table_rows);
    OwnedShape shape;
    shape.append(ids.shape, ids.ndim);
    shape.append(table_shape.dims + 1, table.ndim - 1);
    Result result(call, call.optional(3), dtype, shape, nullptr);
    result.protect(table, false);
    result.protect(ids, false);
    if (result.count == 0) return result.finish();

    const Converter converter(active_kernels().cast, table.type, dtype.type);
    const RowArray from(table, 1);
    const RowArray to(result, ids.ndim);
    const RowPieces pieces(from, table.type, &to);
    const int64_t bytes = ids.count * (from.row_bytes() + to.row_bytes());
    constexpr double kNanosecondsToFindRow = 20;
    const Schedule plan =
        schedule(moving(bytes) + kNanosecondsToFindRow * static_cast<double>(ids.count), bytes);

    const auto look_up = [&](int64_t* batch, int64_t first, int64_t count) {
        // Another thread may have changed the ids since they were checked.
        for (int64_t i = 0; i < count; i++)
            batch[i] = std::clamp<int64_t>(batch[i], 0, table_rows - 1);
        if (from.has_dense_rows() && to.is_matrix()) {
            return converter.gather({table.data, nullptr, to.row(first), to.width(), count,
                                     from.rows().stride(), 0, to.rows().stride(), plan.stream},
                                    batch);
        }
        for (int64_t i = 0; i < count; i++) {
            for (int64_t piece = 0; piece < pieces.pieces_per_row(); piece++) {
                pieces.convert(batch[i], first + i, piece, plan.stream, converter);
            }
        }
    };
    const Ids list(ids);
    execute(plan, ids.count,
            [&](int64_t begin, int64_t end, int) { list.in_batches(begin, end, look_up); });
    return result.finish();
}

}  // namespace

void define_get_rows(PyObject* module) { define<kGetRows, get_rows>(module); }

}  // namespace gg
