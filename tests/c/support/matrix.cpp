#include "support/matrix.h"

#include <algorithm>
#include <cinttypes>
#include <cmath>

#include "support/report.h"

namespace gg::test {
namespace {

constexpr char kNanByte = '\xFF';  // spoils the result of a kernel that reads it

std::vector<char> pad_rows(const Array& dense, int64_t rows, int64_t padding) {
    const int64_t row_bytes = dense.bytes() / rows;
    std::vector<char> padded(rows * (row_bytes + padding) - padding, kNanByte);
    for (int64_t row = 0; row < rows; ++row) {
        std::copy_n(dense.data() + row * row_bytes, row_bytes,
                    padded.data() + row * (row_bytes + padding));
    }
    return padded;
}

}  // namespace

Matrix::Matrix(const Array& dense, int64_t rows, Edge edge, int64_t padding, int64_t gap)
    : type_(dense.type()),
      rows_(rows),
      row_bytes_(dense.bytes() / rows),
      padding_(padding),
      copy_(pad_rows(dense, rows, padding), edge, gap) {}

Array Matrix::read() const {
    Array dense(type_, rows_ * row_bytes_ / gg_type_block_bytes(type_));
    for (int64_t row = 0; row < rows_; ++row) {
        const char* const begin = data() + row * stride();
        std::copy_n(begin, row_bytes_, dense.data() + row * row_bytes_);
        if (row > 0) GG_EXPECT(std::count(begin - padding_, begin, kNanByte) == padding_);
    }
    return dense;
}

Array all_nan(gg_type type, int64_t size) {
    Array array(type, size);
    std::fill_n(array.data(), array.bytes(), kNanByte);
    return array;
}

std::vector<double> to_doubles(const Array& array) {
    std::vector<double> values(array.size());
    gg_cast(array.data(), array.type(), values.data(), GG_TYPE_F64, GG_OVERFLOW_IEEE, array.size());
    return values;
}

bool same_bits(const Array& a, const Array& b) {
    return std::equal(a.data(), a.data(a.size()), b.data(), b.data(b.size()));
}

void check_close(const Array& got, const std::vector<double>& exact,
                 const std::vector<double>& bounds) {
    const std::vector<double> values = to_doubles(got);
    for (int64_t i = 0; i < got.size(); ++i) {
        const double excess = std::fabs(values[i] - exact[i]) - bounds[i];
        if (excess <= 0) continue;
        const bool narrow = got.type() != GG_TYPE_F32 && bounds[i] > 0;
        if (narrow &&
            excess <= format_of(got.type()).spacing(std::fabs(exact[i]) + bounds[i]) / 2) {
            continue;
        }
        return fail(text("element %" PRId64 " is %.9g, not %.9g within %.3g", i, values[i],
                         exact[i], bounds[i]));
    }
}

}  // namespace gg::test
