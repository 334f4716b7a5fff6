#include "support/mapping.h"

#include <cinttypes>

#include "support/float_modes.h"
#include "support/inputs.h"
#include "support/report.h"
#include "support/settings.h"

namespace gg::test {
namespace {

// Where the output must be an input, that input is copied there first.
Rows whole_batch(const Mapping& mapping, const Batch& batch, Array& z) {
    const Output output = mapping.outputs.front();
    if (output != Output::kSeparate) z = output == Output::kOverX ? batch.x : batch.y;
    return {output == Output::kOverX ? z.data() : batch.x.data(),
            output == Output::kOverY ? z.data() : batch.y.data(), z.data(), z.size()};
}

Array blank_output(const Batch& batch) {
    return Array(batch.z.values().type(), batch.z.values().size());
}

}  // namespace

Batch sample(const Batch& batch, int64_t count) {
    Random random(count);
    const bool y_is_array = batch.y.size() > 1;
    const int64_t values = gg_type_block_values(batch.x.type());
    Batch picked{Array(batch.x.type()), y_is_array ? Array(batch.y.type()) : batch.y,
                 batch.z.empty_copy()};
    for (int64_t i = 0; i < count; ++i) {
        const int64_t index = pick_index(batch.z.values().size() / values, random);
        if (batch.x.size() > 0) picked.x.append(batch.x, index, 1);
        if (y_is_array) picked.y.append(batch.y, index, 1);
        picked.z.append(batch.z, index * values, values);
    }
    return picked;
}

void check_output(const Batch& batch, const char* got, int64_t first, int64_t count) {
    const int64_t index = batch.z.mismatch(got, first, count);
    if (index < 0) return;
    std::string message = batch.z.describe(got, first, index);
    if (batch.x.size() > 0 && !is_block(batch.x.type())) {
        message += text(", for x %" PRIX64, batch.x.code(first + index));
    }
    if (batch.y.size() > 0) {
        message += text(", for y %" PRIX64, batch.y.code(batch.y.size() > 1 ? first + index : 0));
    }
    fail(message);
}

void check_values(const Mapping& mapping) {
    const Case scope(mapping.name);
    for (const Batch& batch : mapping.batches) {
        for (const bool stream : {false, true}) {
            if (stream && mapping.kind != Interface::kTable) continue;
            Array z = blank_output(batch);
            Rows rows = whole_batch(mapping, batch, z);
            rows.stream = stream;
            mapping.run(rows);
            check_output(batch, z.data(), 0, z.size());
        }
    }
}

void check_float_modes(const Mapping& mapping) {
    const Case scope(mapping.name);
    for (const Batch& whole : mapping.batches) {
        const Batch batch =
            quick_run ? sample(whole, 1024 / gg_type_block_values(whole.x.type())) : whole;
        Array z = blank_output(batch);
        in_each_float_mode([&] { mapping.run(whole_batch(mapping, batch, z)); },
                           [&] { check_output(batch, z.data(), 0, z.size()); });
    }
}

void check_mapping(const Mapping& mapping) {
    // The guarded checks come first, so that an overrun is named before it can spoil the heap.
    check_placements(mapping);
    check_values(mapping);
    if (mapping.kind != Interface::kTable) check_float_modes(mapping);
}

}  // namespace gg::test
