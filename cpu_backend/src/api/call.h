// What the C functions share: they turn pointers into views, and run an operator on them.
#pragma once

#include <gg/cpu.h>

#include "ops/checks.h"

namespace gg {

// With what gg_cpu_set_threads last said on this thread.
struct CCaller final : Caller {
    CCaller();
};

// The caller's output. It also refuses what only C can get wrong, once the operator's own checks
// have passed.
class Given final : public Output {
public:
    Given(const LocalView& output, std::initializer_list<const LocalView*> inputs)
        : output_(output), malformed_(output.malformed()) {
        for (const LocalView* input : inputs) malformed_ |= input->malformed();
    }

    const View& make(gg_type /*type*/, Shape /*shape*/, const View* /*like*/) override {
        if (malformed_)
            refuse(GG_ERROR_ARGUMENT, "a null pointer, or a count that ends inside a block");
        return output_;
    }

private:
    const View& output_;
    bool malformed_;
};

// For an argument that may be null.
inline const View& if_given(const View& view) {
    static constexpr View kNone;
    return view.data != nullptr ? view : kNone;
}
const View& if_given(const View&&) = delete;

// Whatever the caller's flags make of subnormals.
inline double widened(float option) {
    double wide = 0;
    gg_cast(&option, GG_TYPE_F32, &wide, GG_TYPE_F64, GG_OVERFLOW_IEEE, 1);
    return wide;
}

template <auto kOperator, class... Arguments>
gg_status call(Arguments&&... arguments) {
    CCaller caller;
    return guarded<kOperator, Arguments&...>(caller, arguments...);
}

}  // namespace gg
