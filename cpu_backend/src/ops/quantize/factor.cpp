#include "ops/quantize/factor.h"

#include <atomic>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <numeric>
#include <vector>

#include "ops/checks.h"
#include "ops/converter.h"
#include "runtime/kernel_scope.h"
#include "runtime/schedule.h"

namespace gg {
namespace {

constexpr double kNanosecondsPerProduct = 800;  // of two squares

// Damping adds to the diagonal a share of its median, and a share of each entry itself. The first
// keeps errors out of directions that H only happens to lack. The second makes up for rounding, and
// rises until H can be factored.
constexpr double kLeastDamping = 0.02;
constexpr double kOwnDampings[] = {0x1p-12, 0x1p-8, 0x1p-5, 0x1p-2};

// The share of the median that did best on unseen text, in GPT-2 and SmolLM2. Where the
// correlations are no more than so few tokens would give by chance, it rises to drown them.
double damping_for(double tokens, int64_t width, double mean_square_correlation) {
    const double usual = 0.7 * std::pow(static_cast<double>(width) / tokens, 0.75);
    const double chance = 1 / std::max(1.01, tokens * mean_square_correlation);
    return std::max({kLeastDamping, usual, chance / (1 - chance)});
}

// Numbers this small count for nothing, and their products would be subnormal, which is slow.
float flushed(float x) { return std::fabs(x) < 0x1p-60F ? 0 : x; }

void subtract_multiple(Strip& from, const Strip& strip, float factor) {
    for (int i = 0; i < kSide; i++) from.row[i] -= strip.row[i] * factor;
}

void subtract(Square& from, const Square& other) {
    for (int j = 0; j < kSide; j++) subtract_multiple(from.column[j], other.column[j], 1);
}

void divide_strip(Strip& strip, float divisor) {
    for (float& x : strip.row) x = flushed(x / divisor);
}

float trace(const Square& square, int first, int count) {
    float sum = 0;
    for (int j = first; j < first + count; j++) sum += square.column[j].row[j];
    return sum;
}

void exchange(Square& a, Square& b) { std::swap_ranges(a.column, a.column + kSide, b.column); }

// Among the columns that aren't zero, from a sample of the rows.
double mean_square_correlation(const RowArray& moments, const float* diagonal) {
    const int64_t width = moments.width();
    std::vector<float> row(width);
    double sum = 0, count = 0;
    for (int64_t i = 0; i < width; i += 1 + width / 512) {
        read_as_float32(moments, {i, 1}, {0, width}, reinterpret_cast<char*>(row.data()),
                        4 * width);
        for (int64_t j = 0; j < width; j++) {
            const double product = double{diagonal[i]} * diagonal[j];
            if (i == j || product == 0) continue;
            sum += double{row[j]} * row[j] / product;
            count++;
        }
    }
    return count > 0 ? sum / count : 0;
}

// Cholesky's factor of a square's lower triangle, in place. It fails at a pivot under its `least`.
bool decompose_square(Square& square, const float* least) {
    for (int j = 0; j < kSide; j++) {
        Strip strip = square.column[j];
        for (int m = 0; m < j; m++)
            subtract_multiple(strip, square.column[m], square.column[m].row[j]);
        if (!(strip.row[j] >= least[j])) return false;
        divide_strip(strip, std::sqrt(strip.row[j]));
        std::fill_n(strip.row, j, 0.0F);
        square.column[j] = strip;
    }
    return true;
}

[[noreturn]] void refuse_entry(const View& moments, int64_t position, float value) {
    refuse(GG_ERROR_ARGUMENT, moments.dimensions().element("importance", position), " is ",
           double{std::isnan(value) ? std::fabs(value) : value},
           std::isfinite(value) ? "; expected a mean of squares on the diagonal, zero or more"
                                : "; expected finite values");
}

}  // namespace

int64_t Factor::floats_for(int64_t width) { return width * (width + kSide) / 2 + 3 * width + 1; }

Factor::Factor(char* memory, int64_t of_width)
    : width(of_width),
      kernels_(active_kernels().quantize.squares),
      squares_(reinterpret_cast<Square*>(memory)) {
    damping = reinterpret_cast<float*>(&square(side(), 0));
    diagonal = damping + width;
    scale_ = diagonal + width;
    order = reinterpret_cast<int32_t*>(scale_ + 1);
}

bool Factor::is_sound() const {
    return std::all_of(order, order + width,
                       [&](int32_t column) { return column >= 0 && column < width; });
}

// Checks all of H on the way.
void Factor::read_diagonal(Caller& caller, const RowArray& rows) {
    const View& moments = rows.view();
    std::atomic<int64_t> first_fault{moments.count};
    const Schedule plan(caller, static_cast<double>(moments.count) / 2);
    plan.run(width, 4 * width, [&](int64_t begin, int64_t end, char* scratch) {
        const auto* const row = reinterpret_cast<const float*>(scratch);
        for (int64_t i = begin; i < end; i++) {
            read_as_float32(rows, {i, 1}, {0, width}, scratch, 4 * width);
            diagonal[i] = row[i];
            if (row[i] >= 0 && active_kernels().quantize.all_within(row, width, FLT_MAX)) continue;
            const int64_t j =
                std::find_if(row, row + width, [](float x) { return !std::isfinite(x); }) - row;
            const int64_t fault = i * width + (j < width ? j : i);
            for (int64_t known = first_fault; fault < known;)
                first_fault.compare_exchange_weak(known, fault);
        }
    });
    if (first_fault == moments.count) return;
    float value = 0;
    read_as_float32(rows, {first_fault / width, 1}, {first_fault % width, 1},
                    reinterpret_cast<char*>(&value), 4);
    refuse_entry(moments, first_fault, value);
}

// Sets a square to the mean of H and its transpose there, which is all that e H e' depends on.
void Factor::read_square(const RowArray& moments, int64_t row, int64_t column,
                         Square* buffers) const {
    const int32_t* const rows = order + row * kSide;
    const int32_t* const columns = order + column * kSide;
    const Range runs[] = {{rows[0] - rows[0] % kSide, kSide},
                          {columns[0] - columns[0] % kSide, kSide}};
    for (int side = 0; side < 2; side++) {
        read_as_float32(moments, runs[side], runs[1 - side],
                        reinterpret_cast<char*>(buffers + side), sizeof(Strip));
    }
    const double half = 0.5 / scale();
    for (int j = 0; j < kSide; j++) {
        Strip& strip = square(row, column).column[j];
        const int64_t across = columns[j] - runs[1].first;
        for (int i = 0; i < kSide; i++) {
            const int64_t down = rows[i] - runs[0].first;
            const double sum =
                double{buffers[0].column[down].row[across]} + buffers[1].column[across].row[down];
            strip.row[i] = flushed(static_cast<float>(sum * half));
        }
    }
}

// A rounding error costs its column's pivot, which is what the earlier places leave unexplained of
// it. So the run with the least left comes next, and important ones wait until much is explained.
void Factor::bring_forward(int64_t index) {
    int64_t best = index;
    for (int64_t row = index + 1; row < side(); row++) {
        if (trace(square(row, row), 0, kSide) < trace(square(best, best), 0, kSide)) best = row;
    }
    if (best == index) return;
    std::swap_ranges(order + index * kSide, order + (index + 1) * kSide, order + best * kSide);
    for (int64_t column = 0; column < index; column++)
        exchange(square(index, column), square(best, column));
    exchange(square(index, index), square(best, best));
}

// Likewise for a run's two groups, and for the columns of each.
void Factor::sort_run(int64_t index, Square& buffer) {
    Square& corner = square(index, index);
    int from[kSide];
    std::iota(from, from + kSide, 0);
    if (trace(corner, kLeastGroup, kLeastGroup) < trace(corner, 0, kLeastGroup)) {
        std::rotate(from, from + kLeastGroup, from + kSide);
    }
    for (int* group = from; group < from + kSide; group += kLeastGroup) {
        std::sort(group, group + kLeastGroup, [&](int a, int b) {
            return std::pair(corner.column[a].row[a], a) < std::pair(corner.column[b].row[b], b);
        });
    }
    const int32_t first = order[index * kSide];
    for (int i = 0; i < kSide; i++) order[index * kSide + i] = first + from[i];
    for (int64_t column = 0; column <= index; column++) {
        buffer = square(index, column);
        for (int j = 0; j < kSide; j++) {
            const Strip& source = buffer.column[column == index ? from[j] : j];
            for (int i = 0; i < kSide; i++)
                square(index, column).column[j].row[i] = source.row[from[i]];
        }
    }
}

// Square `index` of b / C', from those before it.
void Factor::substitute(Square* b, int64_t index, Square& sums) const {
    const Square* const row = &square(index, 0);
    sums = {};
    for (int64_t m = 0; m < index; m++) kernels_.add_transposed(b[m], row[m], b + m + 1, sums);
    subtract(b[index], sums);
    const Square& triangle = row[index];
    for (int j = 0; j < kSide; j++) {
        Strip strip = b[index].column[j];
        for (int m = 0; m < j; m++)
            subtract_multiple(strip, b[index].column[m], triangle.column[m].row[j]);
        divide_strip(strip, triangle.column[j].row[j]);
        b[index].column[j] = strip;
    }
}

// A column of squares at a time. The squares on the diagonal always hold what is left to explain.
bool Factor::decompose(Caller& caller, const RowArray& moments) {
    std::vector<Square> buffers(2);
    std::iota(order, order + width, 0);
    for (int64_t index = 0; index < side(); index++) {
        read_square(moments, index, index, buffers.data());
        for (int j = 0; j < kSide; j++)
            square(index, index).column[j].row[j] += damping[index * kSide + j];
    }
    for (int64_t index = 0; index < side(); index++) {
        bring_forward(index);
        if (!std::isfinite(trace(square(index, index), 0, kSide))) return false;
        sort_run(index, buffers[0]);
        float least[kSide];
        for (int j = 0; j < kSide; j++) least[j] = damping[order[index * kSide + j]] / 2;
        if (!decompose_square(square(index, index), least)) return false;
        const int64_t below = side() - index - 1;
        const Schedule plan(caller,
                            static_cast<double>(below * (index + 8)) * kNanosecondsPerProduct);
        plan.run(below, 2 * sizeof(Square), [&](int64_t begin, int64_t end, char* scratch) {
            Square& sums = *reinterpret_cast<Square*>(scratch);
            for (int64_t row = index + 1 + begin; row < index + 1 + end; row++) {
                read_square(moments, row, index, &sums);
                substitute(&square(row, 0), index, sums);
                const Square& made = square(row, index);
                sums = {};
                kernels_.add_transposed(made, made, &square(row, row), sums);
                subtract(square(row, row), sums);
            }
        });
    }
    return true;
}

void Factor::compute(Caller& caller, const View& moments, double tokens) {
    const KernelScope scope;
    const RowArray rows(moments, 1);
    read_diagonal(caller, rows);
    std::vector<float> used;
    std::copy_if(diagonal, diagonal + width, std::back_inserter(used),
                 [](float x) { return x > 0; });
    if (used.empty()) used = {1};
    std::sort(used.begin(), used.end());
    *scale_ = used.back();
    const double median = std::max(0x1p-34, double{used[(used.size() - 1) / 2]} / scale());
    const double share = tokens > 0
                             ? damping_for(tokens, width, mean_square_correlation(rows, diagonal))
                             : kLeastDamping;
    for (const double own : kOwnDampings) {
        for (int64_t j = 0; j < width; j++) {
            damping[j] = static_cast<float>(share * median + own * diagonal[j] / scale());
        }
        if (decompose(caller, rows)) return;
    }
    refuse(GG_ERROR_ARGUMENT,
           "importance is not positive semi-definite; expected the mean of the inputs' outer "
           "products, such as inputs.T @ inputs / len(inputs)");
}

void Factor::add_column(const Square* strips, int64_t first, int64_t index, Square& sums) const {
    for (int64_t row = first; row < side(); row++) {
        kernels_.add_product(strips[row], square(row, index),
                             &square(std::min(row + 1, side() - 1), index), sums);
    }
}

void Factor::solve(Caller& caller, Square* b, Square& sums) const {
    for (int64_t index = 0; index < side() && !caller.interrupted(); index++)
        substitute(b, index, sums);
    for (int64_t index = side() - 1; index >= 0 && !caller.interrupted(); index--) {
        sums = {};
        add_column(b, index + 1, index, sums);
        subtract(b[index], sums);
        for (int j = kSide - 1; j >= 0; j--) {
            const Strip& triangle = square(index, index).column[j];
            Strip strip = b[index].column[j];
            for (int i = j + 1; i < kSide; i++)
                subtract_multiple(strip, b[index].column[i], triangle.row[i]);
            divide_strip(strip, triangle.row[j]);
            b[index].column[j] = strip;
        }
    }
}

}  // namespace gg
