// Runs a mapping at every length and offset, and looks for bytes touched outside its arrays.
#include <cinttypes>

#include "support/guarded_buffer.h"
#include "support/mapping.h"
#include "support/random.h"
#include "support/report.h"
#include "support/settings.h"

namespace gg::test {
namespace {

constexpr int64_t kCacheLine = 64;
constexpr int64_t kLongRow = 1600;       // kernels align their stores first, in rows this long
constexpr int64_t kVeryLongRow = 12500;  // and stream these as two halves
constexpr int64_t kBufferBytes = 1 << 17;
constexpr int64_t kMargin = 256;  // the widest vector
constexpr char kUntouched = 0x5A;
constexpr int64_t kAtBackGuard = -1;

// Lengths count blocks. Offsets are bytes from the front guard, or kAtBackGuard.
struct Placement {
    int64_t length;
    int64_t x_offset, y_offset, z_offset;
    Output output = Output::kSeparate;
    bool stream = false;
    int64_t rows = 1;
    int64_t padding = 0;  // bytes between rows
    bool reversed = false;

    std::string describe() const {
        const char* const outputs[] = {"", ", z over x", ", z over y"};
        return text("%" PRId64 " by %" PRId64 " at offsets %" PRId64 " %" PRId64 " %" PRId64
                    " with padding %" PRId64 "%s%s%s",
                    rows, length, x_offset, y_offset, z_offset, padding, outputs[int(output)],
                    stream ? ", streaming" : "", reversed ? ", rows reversed" : "");
    }
};

// The rows of one operand, with known bytes between them and on both sides.
class Operand {
public:
    Operand(const GuardedBuffer& buffer, int64_t offset, int64_t row_bytes, const Placement& p)
        : row_bytes_(row_bytes),
          step_(row_bytes + p.padding),
          rows_(p.rows),
          reversed_(p.reversed) {
        const int64_t span = rows_ * step_ - p.padding;
        begin_ = offset == kAtBackGuard ? buffer.end() - span : buffer.begin() + offset;
        before_ = std::min<int64_t>(kMargin, begin_ - buffer.begin());
        after_ = std::min<int64_t>(kMargin, buffer.end() - begin_ - span);
        std::memset(begin_ - before_, kUntouched, before_ + span + after_);
    }

    char* row(int64_t index) const {
        return begin_ + (reversed_ ? rows_ - 1 - index : index) * step_;
    }
    int64_t stride() const { return reversed_ ? -step_ : step_; }

    void write(int64_t index, const char* bytes) const {
        if (row_bytes_ > 0) std::memcpy(row(index), bytes, row_bytes_);
    }
    bool holds(int64_t index, const char* bytes) const {
        return row_bytes_ == 0 || std::memcmp(row(index), bytes, row_bytes_) == 0;
    }

    bool surroundings_untouched() const {
        bool same = untouched(begin_ - before_, before_);
        for (int64_t i = 0; i < rows_; ++i) {
            same &= untouched(begin_ + i * step_ + row_bytes_,
                              i == rows_ - 1 ? after_ : step_ - row_bytes_);
        }
        return same;
    }

private:
    static bool untouched(const char* bytes, int64_t count) {
        return count == 0 || (*bytes == kUntouched && !std::memcmp(bytes, bytes + 1, count - 1));
    }

    int64_t row_bytes_, step_, rows_;
    bool reversed_;
    char* begin_;
    int64_t before_, after_;
};

class Placer {
public:
    Placer(const Mapping& mapping, int64_t long_row)
        : mapping_(mapping),
          long_words_(long_row),
          block_values_(gg_type_block_values(mapping.batches[0].x.type())) {
        for (const Batch& batch : mapping.batches) batches_.push_back(sample(batch, blocks_));
        const Batch& batch = batches_[0];
        if (mapping.kind == Interface::kTyped) {
            x_unit_ = batch.x.width();
            z_unit_ = batch.z.values().width();
        }
    }

    void every_length() {
        for (int64_t length = 0; length <= longest_; ++length) {
            run({length, 0, 0, 0, next_output()});
            run({length, kAtBackGuard, kAtBackGuard, kAtBackGuard, next_output()});
            if (!quick_run) continue;
            run(at(length, random_.below(kCacheLine / z_unit_) * z_unit_, mapping_.outputs.back()));
        }
    }

    void every_offset() {
        for (int64_t offset = 0; offset < kCacheLine; offset += z_unit_) {
            for (const Output output : mapping_.outputs) {
                if (quick_run) {
                    run(at(1 + random_.below(longest_), offset, output));
                } else {
                    for (int64_t n = 1; n <= longest_; ++n) run(at(n, offset, output));
                }
            }
        }
    }

    void long_rows(bool few) {
        const int64_t width = batches_[0].z.values().width();
        for (int64_t turn = 0; turn < (few ? 4 : 4 * kCacheLine); ++turn) {
            // A few turns go mostly to offsets at which stores can be aligned.
            const int64_t offset = !few        ? turn / 4 / z_unit_ * z_unit_
                                   : turn == 0 ? z_unit_
                                               : random_.below(kCacheLine / width) * width;
            Placement placement = at(long_length(), offset, next_output());
            placement.stream = mapping_.kind == Interface::kTable && turn % 4 < 3;
            if (turn % 4 == 2) placement.output = mapping_.outputs.front();
            if (turn % 2 == 1) placement.x_offset = placement.y_offset = kAtBackGuard;
            run(placement);
        }
    }

    void many_rows() {
        const int64_t width = batches_[0].z.values().width();
        for (int64_t turn = 0; turn < (quick_run ? 12 : 400); ++turn) {
            const bool is_long = turn % 12 == 0;
            const int64_t length = is_long ? long_length() : random_.below(longest_ + 1);
            Placement placement = at(length, random_.below(8) * width, next_output());
            if (turn % 2 == 1) placement.x_offset = placement.y_offset = kAtBackGuard;
            if (turn % 4 == 1) placement.z_offset = kAtBackGuard;
            placement.rows = 2 + random_.below(is_long ? 2 : 4);
            placement.padding = random_.below(6) * (random_.below(3) == 0 ? 1 : width);
            placement.reversed = random_.below(4) == 0;
            placement.stream = is_long || random_.below(3) == 0;
            run(placement);
        }
        // Short rows are streamed only if they have no tail.
        for (const int64_t padding : {0, 4, 16}) {
            const int64_t length = block_values_ == 1 ? 8 * lanes() : 256 / block_values_;
            run({length, 1, 1, 0, mapping_.outputs.front(), true, 3, padding});
        }
    }

private:
    Placement at(int64_t length, int64_t offset, Output output) {
        // Over the offsets of z, x and y take every offset too, in orders that shift with length.
        const int64_t step = offset / z_unit_, phase = quick_run ? 0 : length;
        return {length, (5 * step + phase) * x_unit_ % kCacheLine,
                (11 * step + 3 * phase) * x_unit_ % kCacheLine, offset, output};
    }

    Output next_output() { return mapping_.outputs[random_.below(mapping_.outputs.size())]; }

    int64_t long_length() {
        return (long_row_ + random_.below(longest_short_row())) / block_values_ + 1;
    }

    void run(const Placement& p) {
        static const GuardedBuffer x_buffer(kBufferBytes), y_buffer(kBufferBytes),
            z_buffer(kBufferBytes);
        const Case scope([&p] { return p.describe(); });
        const Batch& shape = batches_[0];
        const bool has_x = shape.x.size() > 0, y_is_array = shape.y.size() > 1;
        const int64_t n = p.length * block_values_;

        const Operand z(z_buffer, p.z_offset, n * shape.z.values().width(), p);
        const Operand x =
            p.output == Output::kOverX
                ? z
                : Operand(x_buffer, p.x_offset, has_x * p.length * shape.x.width(), p);
        const int64_t y_bytes = (y_is_array ? p.length : shape.y.size()) * shape.y.width();
        const Operand y =
            p.output == Output::kOverY ? z : Operand(y_buffer, p.y_offset, y_bytes, p);

        // Each row is another part of the sample and, except in a fill, has another number.
        const int64_t start = random_.below(blocks_ - p.length - p.rows);
        const auto batch = [&](int64_t row) -> const Batch& {
            return batches_[(start + has_x * row) % batches_.size()];
        };
        const auto x_row = [&](int64_t row) { return batch(row).x.data(has_x ? start + row : 0); };
        const auto y_row = [&](int64_t row) {
            return batch(row).y.data(y_is_array ? start + row : 0);
        };
        for (int64_t row = 0; row < p.rows; ++row) {
            x.write(row, x_row(row));
            y.write(row, y_row(row));
        }

        mapping_.run({x.row(0), y.row(0), z.row(0), n, p.rows, x.stride(), y.stride(), z.stride(),
                      p.stream, /*x_ahead=*/x.stride()});

        for (int64_t row = 0; row < p.rows; ++row) {
            check_output(batch(row), z.row(row), (start + row) * block_values_, n);
            GG_EXPECT(p.output == Output::kOverX || x.holds(row, x_row(row)));
            GG_EXPECT(p.output == Output::kOverY || y.holds(row, y_row(row)));
        }
        GG_EXPECT(z.surroundings_untouched());
    }

    const Mapping& mapping_;
    const int64_t long_words_;
    const int64_t block_values_;
    // A fill counts its row in 32-bit words.
    const int64_t long_row_ =
        mapping_.batches[0].x.size() > 0
            ? long_words_
            : std::max(long_words_, 4 * long_words_ / mapping_.batches[0].y.width());
    const int64_t blocks_ = (long_row_ + longest_short_row()) / block_values_ + 8;
    const int64_t longest_ = block_values_ == 1 ? longest_short_row() : 256 / block_values_ + 2;
    std::vector<Batch> batches_;
    int64_t x_unit_ = 1, z_unit_ = 1;  // the alignments needed
    Random random_{3};
};

}  // namespace

void check_placements(const Mapping& mapping) {
    const Case scope(mapping.name);
    Placer placer(mapping, kLongRow);
    placer.every_length();
    placer.every_offset();
    placer.long_rows(quick_run);
    if (mapping.kind != Interface::kTable) return;
    placer.many_rows();
    if (!quick_run) Placer(mapping, kVeryLongRow).long_rows(true);
}

}  // namespace gg::test
