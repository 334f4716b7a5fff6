// One description for every kernel of the form z = f(x, y), and the checks that they all get.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kernels/table.h"
#include "support/expected.h"

namespace gg::test {

// Inputs, and the output that they should give. An array that the kernel doesn't take is empty,
// and a number is a y of one element.
struct Batch {
    Array x;
    Array y;
    Expected z;
};

enum class Output { kSeparate, kOverX, kOverY };

enum class Interface {
    kTable,        // any alignment, many rows, streaming
    kVoidPointer,  // any alignment, any floating-point environment
    kTyped,        // the type's alignment, any floating-point environment
};

struct Mapping {
    std::string name;
    Interface kind;
    std::function<void(const Rows&)> run;
    std::vector<Batch> batches;  // one for each number, if y is a number
    std::vector<Output> outputs = {Output::kSeparate, Output::kOverX};
};

// Each batch in one call.
void check_values(const Mapping& mapping);
// A sample of each batch under flush-to-zero and each rounding mode.
void check_float_modes(const Mapping& mapping);
// Every short length and every offset, in place, against guard pages; long rows and many rows.
void check_placements(const Mapping& mapping);

// All of the above that the mapping's interface promises.
void check_mapping(const Mapping& mapping);

// `count` elements of x, picked at random, with their y and z.
Batch sample(const Batch& batch, int64_t count);
// Compares `got` with the output for `count` values from `first` on.
void check_output(const Batch& batch, const char* got, int64_t first, int64_t count);

}  // namespace gg::test
