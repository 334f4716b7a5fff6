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
constexpr double kOwnDampings[] = {0x1p-12, 0x1p-8, 0x1p-4};

// The share of the median that did best on unseen text, for GPT-2's layers. Where the correlations
// are no more than so few tokens would give by chance, it rises to drown them.
double damping_for(double tokens, int64_t width, double mean_square_correlation) {
    const double usual = 0.5 * std::pow(static_cast<double>(width) / tokens, 0.75);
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

void read_strips(const RowArray& array, Range rows, Strip* strips, Strip* buffer) {
    const int64_t width = array.width();
    auto* const values = reinterpret_cast<float*>(buffer);
    read_as_float32(array, rows, {0, width}, reinterpret_cast<char*>(values), 4 * width);
    std::fill(values + rows.count * width, values + kSide * width, 0.0F);
    for (int64_t first = 0; first < width; first += kSide) {
        active_kernels().quantize.squares.transpose(values + first, width, strips[first].row,
                                                    kSide);
    }
}

int64_t Factor::floats_for(int64_t width) {
    return width * (width + kSide) / 2 + width * int64_t{sizeof(Column) / 4 + 2} + width / 2 + 1;
}

Factor::Factor(char* memory, int64_t of_width)
    : width(of_width),
      kernels_(active_kernels().quantize.squares),
      squares_(reinterpret_cast<Square*>(memory)) {
    columns = reinterpret_cast<Column*>(&square(side(), 0));
    diagonal = reinterpret_cast<float*>(columns + width);
    scale_ = diagonal + width;
    order = reinterpret_cast<int32_t*>(scale_ + 1);
    followers = order + width;
}

bool Factor::is_sound() const {
    return std::all_of(order, followers + width / 2,
                       [&](int32_t column) { return column >= 0 && column < width; });
}

// Checks all of H on the way.
void Factor::read_diagonal(Caller& caller, const View& moments) {
    const RowArray rows(moments, 1);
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

// Important columns come last, so they are rounded first, while many others can make up for them.
void Factor::choose_order() {
    const auto sort_by = [](auto* first, int64_t count, auto key) {
        std::stable_sort(first, first + count, [&](auto a, auto b) { return key(a) < key(b); });
    };
    const auto importance = [&](int32_t column) { return diagonal[column]; };
    std::vector<int32_t> sorted(width), runs(side());
    std::vector<double> of_leads(width / kLeastGroup);
    std::iota(sorted.begin(), sorted.end(), 0);
    std::iota(runs.begin(), runs.end(), 0);
    for (int64_t first = 0; first < width; first += kLeastGroup) {
        sort_by(&sorted[first], kLeastGroup, importance);
        for (int i = kLeads; i < kLeastGroup; i++)
            of_leads[first / kLeastGroup] += importance(sorted[first + i]);
    }
    // The two groups of a run of 32 stay together, for the formats in which they are one.
    sort_by(runs.data(), side(),
            [&](int64_t run) { return of_leads[2 * run] + of_leads[2 * run + 1]; });
    int64_t done = 0;
    for (const int64_t run : runs) {
        const int64_t lesser = of_leads[2 * run + 1] < of_leads[2 * run] ? 1 : 0;
        for (const int64_t group : {2 * run + lesser, 2 * run + 1 - lesser}) {
            std::copy_n(&sorted[group * kLeastGroup], kLeads, followers + done);
            std::copy_n(&sorted[group * kLeastGroup + kLeads], kLeads, order + width / 2 + done);
            done += kLeads;
        }
    }
    std::copy_n(followers, width / 2, order);
    sort_by(order, width / 2, importance);
}

// The mean of H and its transpose, which is all that e H e' depends on.
void Factor::load(Caller& caller, const View& moments) {
    const RowArray rows(moments, 1);
    const double half = 0.5 / scale();
    const Schedule plan(caller, static_cast<double>(moments.count));
    for (const bool lower : {true, false}) {
        plan.run(side(), 4 * width * (kSide + 1), [&](int64_t begin, int64_t end, char* scratch) {
            auto* const row = reinterpret_cast<float*>(scratch);
            for (int64_t index = begin; index < end; index++) {
                float* const ordered = row + width;
                const int64_t first = lower ? 0 : index, last = lower ? index : side() - 1;
                for (int64_t i = 0; i < kSide; i++) {
                    read_as_float32(rows, {order[index * kSide + i], 1}, {0, width}, scratch,
                                    4 * width);
                    for (int64_t j = first * kSide; j < (last + 1) * kSide; j++) {
                        ordered[i * width + j] = flushed(static_cast<float>(row[order[j]] * half));
                    }
                }
                for (int64_t other = first; other <= last; other++) {
                    const float* const part = ordered + other * kSide;
                    if (lower) {
                        kernels_.transpose(part, width, square(index, other).column[0].row, kSide);
                        continue;
                    }
                    for (int64_t i = 0; i < kSide; i++) {
                        Strip& strip = square(other, index).column[i];
                        for (int j = 0; j < kSide; j++) strip.row[j] += part[i * width + j];
                    }
                }
            }
        });
    }
}

// Of the loaded H, among the columns that aren't zero. A few in each square are sample enough.
double Factor::mean_square_correlation() const {
    double sum = 0, count = 0;
    for (int64_t j = 0; j < width; j++) {
        const int64_t step = 1 + (width - j) / 256;
        for (int64_t i = j + step; i < width; i += step) {
            const double product = double{diagonal[order[i]]} * diagonal[order[j]];
            if (product == 0) continue;
            const double entry =
                double{square(i / kSide, j / kSide).column[j % kSide].row[i % kSide]} * scale();
            sum += entry * entry / product * static_cast<double>(step);
            count += static_cast<double>(step);
        }
    }
    return count > 0 ? sum / count : 0;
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

// A column of squares at a time. Each of its rows is a substitution of its own.
bool Factor::decompose(Caller& caller) {
    for (int64_t index = 0; index < side(); index++) {
        float least[kSide];
        for (int j = 0; j < kSide; j++) {
            const float damping = columns[order[index * kSide + j]].damping;
            square(index, index).column[j].row[j] += damping;
            least[j] = damping / 2;
        }
        if (!decompose_square(square(index, index), least)) return false;
        const int64_t below = side() - index - 1;
        const Schedule plan(caller,
                            static_cast<double>(below * (index + 4)) * kNanosecondsPerProduct);
        plan.run(below, sizeof(Square), [&](int64_t begin, int64_t end, char* scratch) {
            Square& sums = *reinterpret_cast<Square*>(scratch);
            for (int64_t row = index + 1 + begin; row < index + 1 + end; row++) {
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

// How far the later places' errors move a value. They partly cancel, which on real layers leaves
// about a fortieth of a step squared from each.
void Factor::measure_drift(Caller& caller) {
    const Schedule plan(caller, static_cast<double>(width * width) / 4);
    plan.run(width, 0, [&](int64_t begin, int64_t end, char* /*scratch*/) {
        for (int64_t place = begin; place < end; place++) {
            const int64_t index = place / kSide, j = place % kSide;
            Strip sums = {};
            for (int64_t row = index; row < side(); row++) {
                const Strip& strip = square(row, index).column[j];
                for (int i = 0; i < kSide; i++) sums.row[i] += strip.row[i] * strip.row[i];
            }
            Column& column = columns[order[place]];
            const float pivot = square(index, index).column[j].row[j];
            column.stiffness = pivot * pivot;
            const float carried =
                std::accumulate(sums.row, sums.row + kSide, 0.0F) / column.stiffness - 1;
            const float variance = std::clamp(carried / 40, 0.0F, 1.0F);
            // What is left of the first harmonic of the squared error, after a normal drift.
            column.sureness = std::exp(-2 * 3.1416F * 3.1416F * variance);
        }
    });
}

void Factor::compute(Caller& caller, const View& moments, double tokens) {
    const KernelScope scope;
    read_diagonal(caller, moments);
    choose_order();
    std::vector<float> used;
    std::copy_if(diagonal, diagonal + width, std::back_inserter(used),
                 [](float x) { return x > 0; });
    if (used.empty()) used = {1};
    std::sort(used.begin(), used.end());
    *scale_ = used.back();
    const double median = std::max(0x1p-34, double{used[(used.size() - 1) / 2]} / scale());
    for (const double own : kOwnDampings) {
        load(caller, moments);
        const double shared =
            median *
            (tokens > 0 ? damping_for(tokens, width, mean_square_correlation()) : kLeastDamping);
        for (int64_t j = 0; j < width; j++) {
            columns[j].damping = static_cast<float>(shared + own * diagonal[j] / scale());
        }
        if (decompose(caller)) return measure_drift(caller);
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
